#include "runtime/result/rich_output.h"

#include <ctype.h>
#include <string.h>

/* JSON beyond these bounds is given as a string. They keep the result within what json_parse accepts. */
enum { PARSED_JSON_BYTES_MAX = 1 << 20, PARSED_JSON_DEPTH_MAX = NODE_DEPTH_MAX - 8 };

static const char *const exception_keys[] = {"name", "traceback", "value"};

struct item {
    struct rich_item_head head;
    char name[RICH_NAME_MAX + 1];
    struct bytes contents;
};

static bool split_off(struct bytes *rest, size_t length, struct bytes *front)
{
    if (length > rest->length)
        return false;
    *front = *rest;
    front->length = length;
    rest->length -= length;
    if (rest->data)
        rest->data += length;
    else
        rest->offset += length;
    return true;
}

static bool read_exactly(struct bytes *rest, void *out, size_t length)
{
    struct bytes front;
    if (!split_off(rest, length, &front))
        return false;
    for (char *at = out; front.length;) {
        struct bytes piece = bytes_take(&front);
        at = mempcpy(at, piece.data, piece.length);
    }
    return true;
}

static bool read_item(struct bytes *rest, struct item *item)
{
    if (!read_exactly(rest, &item->head, sizeof(item->head)) || item->head.name_length == 0 ||
        item->head.name_length > RICH_NAME_MAX || !read_exactly(rest, item->name, item->head.name_length))
        return false;
    item->name[item->head.name_length] = '\0';
    for (size_t i = 0; i < item->head.name_length; i++)
        if (!isgraph((unsigned char)item->name[i]))
            return false;
    return split_off(rest, item->head.length, &item->contents);
}

static bool is_in_order(const struct rich_output_writer *writer, const struct item *item)
{
    enum rich_bundle bundle = item->head.bundle;
    bool continues = bundle == RICH_SAME_BUNDLE;
    if (bundle >= RICH_BUNDLE_END || (continues && writer->items_in_bundle == 0))
        return false;
    if ((continues ? writer->member : bundle) == RICH_EXCEPTION) {
        size_t index = continues ? writer->items_in_bundle : 0;
        if (index >= COUNT_OF(exception_keys) || strcmp(item->name, exception_keys[index]) != 0 ||
            item->head.encoding != RICH_TEXT)
            return false;
    }
    if (continues)
        return strcmp(item->name, writer->last_name) > 0;
    return bundle > writer->member || (bundle == RICH_DISPLAY && writer->member == RICH_DISPLAY);
}

static void end_bundle(struct rich_output_writer *writer)
{
    if (writer->items_in_bundle == 0)
        return;
    for (size_t i = writer->items_in_bundle; writer->member == RICH_EXCEPTION && i < COUNT_OF(exception_keys); i++)
        json_string(writer->json, exception_keys[i], "");
    json_object_end(writer->json);
    writer->items_in_bundle = 0;
}

static const char *key_of(enum rich_bundle value_or_exception)
{
    return value_or_exception == RICH_VALUE ? "value" : "exception";
}

/* Completes the members that come before `next`. Those that had no bundle are empty or null. */
static void advance_to_member(struct rich_output_writer *writer, enum rich_bundle next)
{
    end_bundle(writer);
    while (writer->member < next) {
        if (writer->member == RICH_DISPLAY)
            json_list_end(writer->json);
        writer->member++;
        if (writer->member == RICH_DISPLAY)
            json_list(writer->json, "displays");
        else if (writer->member < next)
            json_null(writer->json, key_of(writer->member));
    }
}

static bool write_as_json(struct rich_output_writer *writer, const struct item *item)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0};
    struct bytes contents = item->contents;
    const struct node *root;
    size_t length = contents.length;
    if (length > PARSED_JSON_BYTES_MAX - writer->parsed_json_bytes)
        return false;
    writer->parsed_json_bytes += length;
    read_exactly(&contents, buffer_reserve(&text, length), length);
    buffer_commit(&text, length);
    if (json_parse(&arena, &text, &root, &(struct error){0}) < 0 || root->height > PARSED_JSON_DEPTH_MAX)
        return false;
    json_node(writer->json, item->name, root);
    return true;
}

bool rich_output_step(struct rich_output_writer *writer, struct rich_string *string)
{
    struct item item;
    *string = (struct rich_string){0};
    if (writer->items++ >= RICH_ITEMS_MAX || !read_item(&writer->rest, &item) || !is_in_order(writer, &item)) {
        advance_to_member(writer, RICH_BUNDLE_END);
        return false;
    }
    if (item.head.bundle != RICH_SAME_BUNDLE) {
        advance_to_member(writer, item.head.bundle);
        json_object(writer->json, writer->member == RICH_DISPLAY ? NULL : key_of(writer->member));
    }
    writer->items_in_bundle++;
    memcpy(writer->last_name, item.name, item.head.name_length + 1U);
    if (item.head.encoding != RICH_JSON || !write_as_json(writer, &item))
        *string = (struct rich_string){writer->last_name, item.contents, item.head.encoding == RICH_BINARY};
    return true;
}
