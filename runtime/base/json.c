#include "runtime/base/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <yajl/yajl_gen.h>
#include <yajl/yajl_parse.h>

#include "runtime/base/digest.h"
#include "runtime/base/encoding.h"
#include "runtime/base/pasted_text.h"
#include "runtime/base/text.h"

struct parse {
    struct node_builder builder;
    struct error *err;
    yajl_handle parser;
    const char *text;
    size_t counted; /* bytes whose lines are in builder.line */
};

/* Brings the builder's line up to the token that was just read. */
static struct node_builder *builder_of(struct parse *parse)
{
    size_t consumed = yajl_get_bytes_consumed(parse->parser);
    if (consumed > parse->counted) {
        parse->builder.line += text_line_at(parse->text + parse->counted, consumed - parse->counted) - 1;
        parse->counted = consumed;
    }
    return &parse->builder;
}

static int add_scalar(void *context, enum node_kind kind, const char *text, size_t length)
{
    struct parse *parse = context;
    return builder_scalar(builder_of(parse), kind, text, length, parse->err) != NULL;
}

static int on_null(void *context)
{
    return add_scalar(context, NODE_NULL, "null", 4);
}

static int on_bool(void *context, int value)
{
    return add_scalar(context, NODE_BOOL, value ? "true" : "false", value ? 4 : 5);
}

static int on_number(void *context, const char *text, size_t length)
{
    return add_scalar(context, NODE_NUMBER, text, length);
}

static int on_string(void *context, const unsigned char *text, size_t length)
{
    return add_scalar(context, NODE_STRING, (const char *)text, length);
}

static int on_key(void *context, const unsigned char *text, size_t length)
{
    struct parse *parse = context;
    return builder_key(builder_of(parse), (const char *)text, length, parse->err) == 0;
}

static int on_map(void *context)
{
    struct parse *parse = context;
    return builder_open(builder_of(parse), NODE_MAP, parse->err) != NULL;
}

static int on_list(void *context)
{
    struct parse *parse = context;
    return builder_open(builder_of(parse), NODE_LIST, parse->err) != NULL;
}

static int on_end(void *context)
{
    struct parse *parse = context;
    return builder_close(builder_of(parse), parse->err) != NULL;
}

enum surrogate { NOT_SURROGATE, HIGH_SURROGATE, LOW_SURROGATE };

static enum surrogate escaped_surrogate(const char *at)
{
    if (at[0] != '\\' || at[1] != 'u' || (at[2] != 'd' && at[2] != 'D') || strnlen(at, 6) < 6)
        return NOT_SURROGATE;
    if (strchr("89abAB", at[3]))
        return HIGH_SURROGATE;
    return strchr("cdefCDEF", at[3]) ? LOW_SURROGATE : NOT_SURROGATE;
}

/* yajl silently turns half a surrogate pair into "?" or into malformed UTF-8, so that is checked here first. */
static int check_escapes(const char *text, struct error *err)
{
    for (const char *at = text; (at = strchr(at, '\\')) && at[1];) {
        enum surrogate first = escaped_surrogate(at);
        if (first == LOW_SURROGATE || (first == HIGH_SURROGATE && escaped_surrogate(at + 6) != LOW_SURROGATE))
            return fail(err, ERROR_INVALID_REQUEST,
                        "line %u: %.6s is half of a surrogate pair; send bytes that are not text as base64",
                        text_line_at(text, (size_t)(at - text)), at);
        at += first == HIGH_SURROGATE ? 12 : 2;
    }
    return 0;
}

/* yajl overlooks trailing text if that text is an unterminated string. */
static bool has_open_string(const char *text)
{
    bool open = false;
    for (const char *at = text; (at = strpbrk(at, "\"\\")); at++) {
        if (*at == '"')
            open = !open;
        else if (at[1])
            at++;
    }
    return open;
}

/* `consumed` includes the token at which the parser stopped. */
static bool stopped_after_comma(const char *text, size_t consumed)
{
    if (consumed == 0 || (text[consumed - 1] != '}' && text[consumed - 1] != ']'))
        return false;
    size_t at = consumed - 1;
    while (at && strchr(" \t\r\n", text[at - 1]))
        at--;
    return at && text[at - 1] == ',';
}

static void describe_syntax_error(yajl_handle parser, const char *text, size_t consumed, struct error *err)
{
    char *message = (char *)yajl_get_error(parser, 0, NULL, 0);
    const char *colon = message ? strstr(message, "error: ") : NULL;
    const char *cause = colon ? colon + strlen("error: ") : "syntax error";
    const char *pasted = pasting_fault_on_line(text, text_line_at(text, consumed));
    if (starts_with(cause, "premature EOF"))
        cause = "it ends before the value is complete";
    else if (stopped_after_comma(text, consumed))
        cause = TRAILING_COMMA_FAULT;
    else if (pasted)
        cause = pasted;
    error_set(err, ERROR_INVALID_REQUEST, "not valid JSON: %.*s", (int)strcspn(cause, "\n"), cause);
    yajl_free_error(parser, (unsigned char *)message);
}

int json_parse(struct arena *arena, struct buffer *text, const struct node **root, struct error *err)
{
    static const yajl_callbacks callbacks = {
        .yajl_null = on_null,
        .yajl_boolean = on_bool,
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_start_map = on_map,
        .yajl_map_key = on_key,
        .yajl_end_map = on_end,
        .yajl_start_array = on_list,
        .yajl_end_array = on_end,
    };
    if (text_decode(text, err) < 0 || check_escapes(buffer_text(text), err) < 0)
        return -1;

    struct parse parse = {.builder = {.arena = arena, .line = 1}, .err = err, .text = buffer_text(text)};
    yajl_handle parser = parse.parser = yajl_alloc(&callbacks, NULL, &parse);
    yajl_config(parser, yajl_dont_validate_strings, 1);
    yajl_status status = yajl_parse(parser, (const unsigned char *)buffer_text(text), text->length);
    size_t consumed = MIN(yajl_get_bytes_consumed(parser), text->length);
    if (status == yajl_status_ok)
        status = yajl_complete_parse(parser);
    if (status == yajl_status_error)
        describe_syntax_error(parser, buffer_text(text), consumed, err);
    yajl_free(parser);
    if (status != yajl_status_ok)
        return fail_within(err, "line %u", text_line_at(text->data, consumed));
    if (has_open_string(buffer_text(text)))
        return fail(err, ERROR_INVALID_REQUEST, "not valid JSON: there is more text after the value");
    *root = parse.builder.root;
    return 0;
}

bool json_is_valid(const char *bytes, size_t length)
{
    yajl_handle parser = yajl_alloc(NULL, NULL, NULL);
    yajl_config(parser, yajl_dont_validate_strings, 1);
    bool is_valid = yajl_parse(parser, (const unsigned char *)bytes, length) == yajl_status_ok &&
                    yajl_complete_parse(parser) == yajl_status_ok;
    yajl_free(parser);
    return is_valid && utf8_is_valid(bytes, length);
}

static void print_to_buffer(void *buffer, const char *bytes, size_t length)
{
    buffer_append(buffer, bytes, length);
}

static void print_to_stream(void *stream, const char *bytes, size_t length)
{
    fwrite_unlocked(bytes, 1, length, stream);
}

static struct json start(yajl_print_t print, void *destination, enum json_layout layout)
{
    struct json json = {.generator = yajl_gen_alloc(NULL), .print = print, .destination = destination};
    yajl_gen_config(json.generator, yajl_gen_print_callback, print, destination);
    yajl_gen_config(json.generator, yajl_gen_beautify, layout == JSON_INDENTED);
    yajl_gen_config(json.generator, yajl_gen_indent_string, "  ");
    return json;
}

struct json json_to_buffer(struct buffer *out, enum json_layout layout)
{
    return start(print_to_buffer, out, layout);
}

struct json json_to_stream(FILE *out, enum json_layout layout)
{
    return start(print_to_stream, out, layout);
}

struct json json_to_printer(json_printer print, void *destination)
{
    return start(print, destination, JSON_COMPACT);
}

void json_finish(struct json *json)
{
    yajl_gen_free(json->generator);
    json->generator = NULL;
}

static yajl_gen after_key(struct json *json, const char *key)
{
    if (key)
        json_string(json, NULL, key);
    return json->generator;
}

void json_object(struct json *json, const char *key)
{
    yajl_gen_map_open(after_key(json, key));
}

void json_object_end(struct json *json)
{
    yajl_gen_map_close(json->generator);
}

void json_list(struct json *json, const char *key)
{
    yajl_gen_array_open(after_key(json, key));
}

void json_list_end(struct json *json)
{
    yajl_gen_array_close(json->generator);
}

void json_bytes(struct json *json, const char *key, const char *bytes, size_t length)
{
    AUTO_BUFFER struct buffer repaired = {0};
    if (!utf8_is_valid(bytes, length)) {
        utf8_repair(&repaired, bytes, length);
        bytes = repaired.data;
        length = repaired.length;
    }
    yajl_gen_string(after_key(json, key), (const unsigned char *)(length ? bytes : ""), length);
}

void json_base64(struct json *json, const char *key, const char *bytes, size_t length)
{
    AUTO_BUFFER struct buffer encoded = {0};
    base64_append(&encoded, bytes, length);
    json_bytes(json, key, encoded.data, encoded.length);
}

/* yajl takes only whole strings. It prints a number's text as it is, so the opening quote is passed as a number. */
void json_long_begin(struct json *json, const char *key)
{
    yajl_gen_number(after_key(json, key), "\"", 1);
}

void json_long_add_text(struct json *json, struct bytes piece)
{
    AUTO_BUFFER struct buffer quoted = {0};
    struct json one = json_to_buffer(&quoted, JSON_COMPACT);
    json_bytes(&one, NULL, piece.data, piece.length);
    json_finish(&one);
    json->print(json->destination, quoted.data + 1, quoted.length - 2);
}

void json_long_add_base64(struct json *json, struct bytes piece)
{
    AUTO_BUFFER struct buffer encoded = {0};
    base64_append(&encoded, piece.data, piece.length);
    json->print(json->destination, encoded.data, encoded.length);
}

void json_long_end(struct json *json)
{
    json->print(json->destination, "\"", 1);
}

void json_long_text(struct json *json, const char *key, struct bytes bytes)
{
    json_long_begin(json, key);
    while (bytes.length)
        json_long_add_text(json, bytes_take_text(&bytes, false));
    json_long_end(json);
}

void json_long_base64(struct json *json, const char *key, struct bytes bytes)
{
    json_long_begin(json, key);
    while (bytes.length)
        json_long_add_base64(json, bytes_take(&bytes));
    json_long_end(json);
}

void json_string(struct json *json, const char *key, const char *text)
{
    if (text)
        json_bytes(json, key, text, strlen(text));
    else
        json_null(json, key);
}

void json_strings(struct json *json, const char *key, const struct names *names)
{
    json_list(json, key);
    for (size_t i = 0; i < names->count; i++)
        json_string(json, NULL, names->items[i]);
    json_list_end(json);
}

void json_integer(struct json *json, const char *key, int64_t value)
{
    yajl_gen_integer(after_key(json, key), value);
}

void json_decimal(struct json *json, const char *key, int64_t value, int places)
{
    uint64_t unit = 1, magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;
    for (int place = 0; place < places; place++)
        unit *= 10;
    char text[48];
    size_t length = (size_t)snprintf(text, sizeof(text), "%s%" PRIu64 ".%0*" PRIu64, value < 0 ? "-" : "",
                                     magnitude / unit, places, magnitude % unit);
    while (text[length - 1] == '0')
        length--;
    yajl_gen_number(after_key(json, key), text, length - (text[length - 1] == '.'));
}

void json_thousandths(struct json *json, const char *key, uint64_t value)
{
    json_decimal(json, key, (int64_t)value, 3);
}

void json_bool(struct json *json, const char *key, bool value)
{
    yajl_gen_bool(after_key(json, key), value);
}

void json_null(struct json *json, const char *key)
{
    yajl_gen_null(after_key(json, key));
}

void json_node(struct json *json, const char *key, const struct node *node)
{
    switch (node->kind) {
    case NODE_NULL:
        json_null(json, key);
        break;
    case NODE_BOOL:
        json_bool(json, key, strcasecmp(node->text, "true") == 0);
        break;
    case NODE_NUMBER:
        yajl_gen_number(after_key(json, key), node->text, node->length);
        break;
    case NODE_STRING:
        json_bytes(json, key, node->text, node->length);
        break;
    case NODE_LIST:
    case NODE_MAP:
        (node->kind == NODE_MAP ? json_object : json_list)(json, key);
        for (size_t i = 0; i < node->count; i++)
            json_node(json, node->members[i].key, node->members[i].value);
        (node->kind == NODE_MAP ? json_object_end : json_list_end)(json);
        break;
    }
}
