/* A notebook job's rich output as members of its result, whatever the job has sent. */
#include <string.h>

#include "runtime/base/text.h"
#include "runtime/result/result_writer.h"
#include "test/unit/support.h"

SUITE(rich_output);

static struct buffer sent;

static void add(enum rich_bundle bundle, enum rich_encoding encoding, const char *name, const char *contents)
{
    struct rich_item_head head = {.bundle = (uint8_t)bundle,
                                  .encoding = (uint8_t)encoding,
                                  .name_length = (uint16_t)strlen(name),
                                  .length = (uint32_t)strlen(contents)};
    buffer_append(&sent, &head, sizeof(head));
    buffer_format(&sent, "%s%s", name, contents);
}

/* Checks that the result for the first `length` bytes is valid JSON, and that it contains `expected`. */
static void expect_for_prefix(size_t length, const char *expected)
{
    CLEANUP(arena_free) struct arena nodes = {0};
    AUTO_BUFFER struct buffer text = {0};
    const struct node *root;
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    result_write(&json, &(struct result){.rich_output = {.data = sent.data, .length = length}});
    json_finish(&json);
    cr_assert(strstr(text.data, expected), "%s", text.data);
    cr_assert(json_parse(&nodes, &text, &root, &err) == 0, "%s", err.message);
    cr_assert(node_get(root, "displays") && node_get(root, "value") && node_get(root, "exception"));
}

static void expect_members(const char *expected)
{
    expect_for_prefix(sent.length, expected);
    buffer_free(&sent);
}

Test(rich_output, every_prefix_gives_valid_json)
{
    add(RICH_DISPLAY, RICH_JSON, "application/json", "{\"a\": [1]}");
    add(RICH_SAME_BUNDLE, RICH_BINARY, "image/png", "\x89P");
    add(RICH_DISPLAY, RICH_JSON, "application/json", "{\"a\"");
    add(RICH_VALUE, RICH_TEXT, "text/plain", "\"\xff");
    add(RICH_EXCEPTION, RICH_TEXT, "name", "E");
    add(RICH_SAME_BUNDLE, RICH_TEXT, "traceback", "t");
    add(RICH_SAME_BUNDLE, RICH_TEXT, "value", "v");
    for (size_t length = 0; length < sent.length; length++)
        expect_for_prefix(length, "");
    expect_members("\"displays\":[{\"application/json\":{\"a\":[1]},\"image/png\":\"iVA=\"},"
                   "{\"application/json\":\"{\\\"a\\\"\"}],\"value\":{\"text/plain\":\"\\\"\xef\xbf\xbd\"},"
                   "\"exception\":{\"name\":\"E\",\"traceback\":\"t\",\"value\":\"v\"},");
}

Test(rich_output, writing_stops_at_an_item_that_is_out_of_order)
{
    add(RICH_SAME_BUNDLE, RICH_TEXT, "a", "1");
    expect_members("\"displays\":[],\"value\":null,\"exception\":null,");
    for (enum rich_bundle second = RICH_SAME_BUNDLE; second <= RICH_BUNDLE_END; second++) {
        add(RICH_VALUE, RICH_TEXT, "a", "1");
        add(second, RICH_TEXT, "a", "2");
        expect_members("\"displays\":[],\"value\":{\"a\":\"1\"},\"exception\":null,");
    }
    add(RICH_EXCEPTION, RICH_TEXT, "name", "E");
    add(RICH_SAME_BUNDLE, RICH_JSON, "traceback", "1");
    expect_members("\"exception\":{\"name\":\"E\",\"traceback\":\"\",\"value\":\"\"},");
    add(RICH_VALUE, RICH_JSON, "deep", "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]");
    expect_members("\"value\":{\"deep\":\"[[[");
}
