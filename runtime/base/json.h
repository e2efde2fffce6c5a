/* Strict JSON, in and out. This is the only wrapper around yajl. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "runtime/base/buffer.h"
#include "runtime/base/names.h"
#include "runtime/base/node.h"
#include "runtime/base/spool.h"

/*
 * Decodes `text` in place (see text_decode) and parses it. Beyond yajl's own checks it refuses malformed UTF-8, lone
 * surrogates, duplicate keys and deep nesting. Numbers keep their text.
 */
int json_parse(struct arena *arena, struct buffer *text, const struct node **root, struct error *err);
/* Only checks the syntax, which is much faster than parsing. */
bool json_is_valid(const char *bytes, size_t length);

typedef void (*json_printer)(void *destination, const char *bytes, size_t length);

/*
 * A JSON writer, which writes straight to its destination. In every call, `key` is NULL inside a list and for the
 * outermost value.
 */
struct json {
    struct yajl_gen_t *generator;
    json_printer print;
    void *destination;
};

enum json_layout { JSON_COMPACT, JSON_INDENTED };

struct json json_to_buffer(struct buffer *out, enum json_layout layout);
struct json json_to_stream(FILE *out, enum json_layout layout);
struct json json_to_printer(json_printer print, void *destination);
void json_finish(struct json *json);

void json_object(struct json *json, const char *key);
void json_object_end(struct json *json);
void json_list(struct json *json, const char *key);
void json_list_end(struct json *json);

/* Malformed UTF-8 becomes U+FFFD, so the output is always valid. */
void json_bytes(struct json *json, const char *key, const char *bytes, size_t length);
void json_base64(struct json *json, const char *key, const char *bytes, size_t length);
/*
 * Like the two above, but they work a piece at a time, for bytes of any length. They cannot write the outermost value.
 */
void json_long_text(struct json *json, const char *key, struct bytes bytes);
void json_long_base64(struct json *json, const char *key, struct bytes bytes);
/* Their steps, for a writer that pauses between pieces. A piece comes from bytes_take_text or bytes_take. */
void json_long_begin(struct json *json, const char *key);
void json_long_add_text(struct json *json, struct bytes piece);
void json_long_add_base64(struct json *json, struct bytes piece);
void json_long_end(struct json *json);
/* NULL becomes null. */
void json_string(struct json *json, const char *key, const char *text);
void json_strings(struct json *json, const char *key, const struct names *names);
void json_integer(struct json *json, const char *key, int64_t value);
/* Writes the value exactly, with its decimal point moved left by `places`. */
void json_decimal(struct json *json, const char *key, int64_t value, int places);
/* Writes value / 1000. */
void json_thousandths(struct json *json, const char *key, uint64_t value);
void json_bool(struct json *json, const char *key, bool value);
void json_null(struct json *json, const char *key);
void json_node(struct json *json, const char *key, const struct node *node);
