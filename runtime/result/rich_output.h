/*
 * Writes a notebook job's rich output as the result's `displays`, `value` and `exception`.
 *
 * The session's interpreter produces it as a sequence of items, each a struct rich_item_head, a name and the contents.
 * Text and images are not escaped or encoded in it, so the host can mask secrets without parsing it. The job can forge
 * all of it. Writing therefore stops at the first item that is malformed or out of order, and the JSON is always valid.
 */
#pragma once

#include "runtime/base/json.h"

/* The bundles come in this order, and there is at most one value and one exception. These numbers are stored. */
enum rich_bundle { RICH_SAME_BUNDLE = 0, RICH_DISPLAY = 1, RICH_VALUE = 2, RICH_EXCEPTION = 3, RICH_BUNDLE_END };
enum rich_encoding { RICH_TEXT = 0, RICH_BINARY = 1, RICH_JSON = 2 };

struct rich_item_head {
    uint8_t bundle;   /* enum rich_bundle: which kind of bundle begins with this item */
    uint8_t encoding; /* enum rich_encoding */
    uint16_t name_length;
    uint32_t length;
};

/* A name is a MIME type, or a member of the exception. Within a bundle the names ascend, so none can be repeated. */
enum { RICH_NAME_MAX = 127, RICH_ITEMS_MAX = 10000 };

/* Set the first two members, and zero the rest. */
struct rich_output_writer {
    struct json *json;
    struct bytes rest;

    enum rich_bundle member; /* the member of the result that is being written; 0 before the first */
    size_t items, items_in_bundle;
    char last_name[RICH_NAME_MAX + 1];
    size_t parsed_json_bytes;
};

/* An item's contents that the caller is to write as a string, so that it can pause between the pieces. */
struct rich_string {
    const char *key; /* NULL if there is nothing to write */
    struct bytes contents;
    bool is_binary;
};

/* Takes the next item. Returns false once all three members are complete. */
bool rich_output_step(struct rich_output_writer *writer, struct rich_string *string);
