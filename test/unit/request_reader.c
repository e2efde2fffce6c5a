/* The front reads a request as it arrives. That must give what parsing it whole gives. */
#include "server/protocol/request_reader.h"

#include <iconv.h>
#include <sys/param.h>

#include "runtime/base/digest.h"
#include "server/protocol/tree.h"
#include "test/unit/support.h"

SUITE(request_reader);

static const char *describe_bytes(struct bytes bytes)
{
    return bytes_are_present(bytes) ? FORMAT("%zu:%s", bytes.length, digest_of_bytes(bytes).hex) : "absent";
}

static const char *describe(const struct request *request)
{
    const char *text = FORMAT("%s %s", describe_bytes(request->code), describe_bytes(request->input));
    for (size_t i = 0; i < request->file_count; i++)
        text = FORMAT("%s %s=%s", text, request->files[i].path, describe_bytes(request->files[i].contents));
    for (size_t i = 0; i < request->env.count; i++)
        text = FORMAT("%s %s=%s", text, request->env.items[i].name, request->env.items[i].value);
    return text;
}

static const char *read_whole(const struct buffer *text)
{
    CLEANUP(request_free) struct request request = {0};
    struct buffer copy = {0};
    buffer_append(&copy, text->data, text->length);
    return request_parse(&request, &copy, &err) < 0 ? FORMAT("%s", err.message) : describe(&request);
}

static const char *read_in_pieces(const struct buffer *text, unsigned piece_max, struct digest *digest)
{
    CLEANUP(request_reader_free) struct request_reader reader = {0};
    CLEANUP(request_free) struct request request = {.contents = &reader.contents};
    const struct node *tree;
    for (size_t at = 0, piece; at < text->length; at += piece) {
        piece = 1 + random_below((unsigned)MIN(piece_max, text->length - at));
        if (request_reader_add(&reader, text->data + at, piece, &err) < 0)
            return FORMAT("%s", err.message);
    }
    if (request_reader_finish(&reader, &request.arena, &tree, &err) < 0 || request_read(&request, tree, &err) < 0)
        return FORMAT("%s", err.message);
    *digest = tree_digest(tree, &reader.contents);
    return describe(&request);
}

static const char *expect_the_same(const struct buffer *text)
{
    const char *whole = read_whole(text);
    expect_text(read_in_pieces(text, 7, &(struct digest){0}), whole);
    expect_text(read_in_pieces(text, 100000, &(struct digest){0}), whole);
    return whole;
}

static struct buffer json_of(const char *text)
{
    struct buffer json = {0};
    buffer_add(&json, text);
    for (char *quote = json.data; quote && (quote = strchr(quote, '\''));)
        *quote = '"';
    return json;
}

static void add_long_text(struct buffer *json)
{
    static const char *const parts[] = {"a",  "\\\\",    "\\\"",           "\\n",    "\\u0000",    "ud83d",
                                        ":{", "\\u00e9", "\\ud83d\\ude00", "\u20ac", "\U0001F600", "\\\\ud83d"};
    for (size_t end = json->length + 100000 + random_below(1000); json->length < end;)
        buffer_add(json, parts[random_below(COUNT_OF(parts))]);
}

static struct buffer long_request(void)
{
    struct buffer json = json_of("{'env': {'text': 'x', 'code': 'y'}, 'c\\u006fde' :\n'");
    add_long_text(&json);
    buffer_add(&json, "\", \"files\": [{\"path\": \"a\", \"text\": \"\"}, {\"text\": \"");
    add_long_text(&json);
    buffer_add(&json, "\", \"path\": \"text\"}], \"stdin_base64\": \"");
    for (unsigned i = 20000 + random_below(9); i > 0; i--)
        buffer_add(&json, i % 19 ? "QUJD" : "\\/w+A\\n");
    buffer_add(&json, "QQ\"}");
    return json;
}

Test(request_reader, long_contents_are_cut_only_between_characters)
{
    for (int round = 0; round < 12; round++) {
        AUTO_BUFFER struct buffer json = long_request();
        expect_contains(expect_the_same(&json), " text=x code=y");
    }
}

Test(request_reader, utf16_and_a_byte_order_mark_are_taken)
{
    AUTO_BUFFER struct buffer json = json_of("\uFEFF"), request = long_request();
    buffer_append(&json, request.data, request.length);
    const char *plain = expect_the_same(&json);
    for (const char *const *name = KEYS("UTF-16LE", "UTF-16BE"); *name; name++) {
        AUTO_BUFFER struct buffer wide = {0};
        size_t left = json.length, room = 2 * json.length;
        char *from = json.data, *to = buffer_reserve(&wide, room);
        iconv_t converter = iconv_open(*name, "UTF-8");
        cr_assert_eq(iconv(converter, &from, &left, &to, &room), 0);
        iconv_close(converter);
        buffer_commit(&wide, (size_t)(to - wide.data));
        expect_text(expect_the_same(&wide), plain);
        buffer_add(&wide, "x");
        expect_contains(expect_the_same(&wide), "UTF-8");
    }
}

Test(request_reader, a_fault_gets_the_same_message)
{
    for (const char *const *text =
             KEYS("", "{", "{'code': 'abc", "{'code': 'abc\\", "{\n'code':\n'a\\ud83d'}", "{\n\n'stdin': '\xff'}",
                  "{'code': 'a\\x'}", "{'code': 'a\nb'}", "{'code': '\\u12'}", "{'stdin_base64': 'Q'}",
                  "{'files': [{'path': 'a', 'base64': '!!!!'}]}", "{'code': 5}", "{'code': ['a']}",
                  "{'code': 'a', 'code': 'b'}", "{'code': 'a'} 'b", "{'stdin': '', 'stdin_base64': ''}",
                  "{'args': ['\\u00000 1'], 'code': 'a'}", "{'code':: 'a'}");
         *text; text++) {
        AUTO_BUFFER struct buffer json = json_of(*text);
        expect_lacks(expect_the_same(&json), "absent");
    }
}

Test(request_reader, a_key_stands_for_the_contents_wherever_they_lie)
{
    AUTO_BUFFER struct buffer one = json_of("{'code': 'ab', 'stdin': 'c'}"),
                              same = json_of("{'stdin': 'c', 'code': 'ab'}"),
                              changed = json_of("{'code': 'ab', 'stdin': 'd'}");
    struct digest digests[3] = {0};
    read_in_pieces(&one, 7, &digests[0]);
    read_in_pieces(&same, 7, &digests[1]);
    read_in_pieces(&changed, 7, &digests[2]);
    expect_text(digests[1].hex, digests[0].hex);
    cr_assert_str_neq(digests[2].hex, digests[0].hex);
}
