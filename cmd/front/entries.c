#include "cmd/front/entries.h"

#include <inttypes.h>

#include "runtime/base/tar.h"
#include "runtime/policy/attribute_fields.h"
#include "runtime/result/result.h"

static const char *const note_names[NOTE_COUNT] = {
    [NOTE_SECRET] = "secret",       [NOTE_UNREADABLE] = "unreadable", [NOTE_SPECIAL] = "special",
    [NOTE_TOO_LARGE] = "too_large", [NOTE_READY] = "ready",           [NOTE_CREATED] = "created",
    [NOTE_MODIFIED] = "modified",   [NOTE_REMOVED] = "removed",       [NOTE_OVERFLOW] = "overflow",
    [NOTE_CHANGED] = "changed",
};

const char *entries_begin(struct entries *entries, uint64_t action, struct buffer *body)
{
    static const char *const types[FILES_ACTION_COUNT] = {
        [FILES_STAT] = "application/json",
        [FILES_LIST] = "application/json",
        [FILES_READ_TREE] = "application/x-tar",
        [FILES_WATCH] = "application/x-ndjson",
    };
    if (action >= FILES_ACTION_COUNT)
        return NULL;
    entries->action = (enum file_action)action;
    buffer_add(body, action == FILES_LIST ? "{\"entries\":[" : "");
    return types[action];
}

static void add_as_json(const struct entries *entries, const struct file_entry *entry, struct buffer *body)
{
    static const char *const type_names[TYPE_COUNT] = {
        [TYPE_FILE] = "file", [TYPE_DIRECTORY] = "directory", [TYPE_SYMLINK] = "link", [TYPE_OTHER] = "other"};
    const struct wire_entry *head = &entry->head;
    buffer_add(body, entries->action == FILES_LIST && entries->count ? "," : "");
    struct json json = json_to_buffer(body, JSON_COMPACT);
    json_object(&json, NULL);
    if (entries->action == FILES_WATCH)
        json_string(&json, "event", note_names[head->note]);
    if (entries->action != FILES_STAT)
        json_string(&json, "path", *entry->path ? entry->path : ".");
    if (entries->action == FILES_WATCH) {
        json_bool(&json, "directory", head->type == TYPE_DIRECTORY);
    } else {
        json_string(&json, "type", type_names[head->type]);
        json_integer(&json, "bytes", (int64_t)head->size);
        attributes_write(&json, &head->attributes);
        AUTO_FREE char *version = xformat("%016" PRIx64, head->version);
        json_string(&json, "version", version);
        if (head->type == TYPE_SYMLINK)
            json_string(&json, "link", entry->link);
        if (head->note == NOTE_UNREADABLE)
            json_bool(&json, "unreadable", true);
        if (head->note == NOTE_SECRET)
            json_bool(&json, "masked", true);
    }
    json_object_end(&json);
    json_finish(&json);
    buffer_add(body, entries->action == FILES_LIST ? "" : "\n");
}

/* A tar has no place for remarks but an entry's comment, so the top directory is given again to carry one. */
static void add_comment(const struct entries *entries, const char *comment, struct buffer *body)
{
    tar_append_header(
        body, &(struct tar_entry){.type = TAR_DIRECTORY, .path = "./", .comment = comment, .attributes = entries->top});
}

static void add_to_tar(struct entries *entries, const struct file_entry *entry, struct buffer *body)
{
    const struct wire_entry *head = &entry->head;
    CLEANUP(arena_free) struct arena arena = {0};
    if (entries->count == 0)
        entries->top = head->attributes;
    if (head->note != NOTE_NONE || head->type == TYPE_OTHER) {
        const char *reason = note_names[head->note ? head->note : NOTE_SPECIAL];
        add_comment(entries, arena_format(&arena, "skipped %s %s", reason, entry->path), body);
        return;
    }
    struct tar_entry member = {.path = entry->path, .attributes = head->attributes};
    if (head->type == TYPE_DIRECTORY) {
        member.type = TAR_DIRECTORY;
        member.path = arena_format(&arena, "%s/", *entry->path ? entry->path : ".");
    } else if (head->type == TYPE_SYMLINK) {
        member.type = TAR_SYMLINK;
        member.link = entry->link;
    } else {
        entries->size = entries->left = member.size = head->size;
    }
    tar_append_header(body, &member);
}

static int add_frame(struct entries *entries, const struct frame *frame, struct buffer *body)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct file_entry entry;
    if (frame->kind == FRAME_FILE_DATA && frame->length && frame->length <= entries->left) {
        buffer_append(body, frame->body, frame->length);
        entries->left -= frame->length;
        tar_append_padding(body, entries->left ? 0 : entries->size);
        return 0;
    }
    if (frame->kind != FRAME_ENTRY || entries->left || file_entry_read(&arena, frame, &entry) < 0)
        return -1;
    if (entries->action == FILES_READ_TREE)
        add_to_tar(entries, &entry, body);
    else
        add_as_json(entries, &entry, body);
    entries->count++;
    return 0;
}

int entries_add(struct entries *entries, const struct buffer *frames, struct buffer *body)
{
    struct frame_reader *reader = &entries->reader;
    struct frame frame;
    int found;
    buffer_append(&reader->bytes, frames->data, frames->length);
    while ((found = frame_next(reader, &frame)) > 0)
        if (add_frame(entries, &frame, body) < 0)
            return -1;
    buffer_drop_front(&reader->bytes, reader->taken);
    reader->taken = 0;
    return found;
}

static void add_error_as_json(const struct error *failure, struct buffer *body)
{
    struct json json = json_to_buffer(body, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "status", status_name(status_of_error(failure->code)));
    result_write_error(&json, failure);
    json_object_end(&json);
    json_finish(&json);
}

int entries_end(struct entries *entries, const struct error *failure, struct buffer *body)
{
    AUTO_BUFFER struct buffer comment = {0};
    if (entries->left || entries->reader.bytes.length)
        return -1;
    if (entries->action == FILES_READ_TREE && !failure) {
        tar_append_end(body);
    } else if (entries->action == FILES_READ_TREE) {
        add_error_as_json(failure, &comment);
        add_comment(entries, comment.data, body);
        tar_append_break(body);
    } else if (failure) {
        buffer_add(body, entries->action == FILES_LIST ? "\n" : "");
        add_error_as_json(failure, body);
        buffer_add(body, "\n");
    } else if (entries->action == FILES_LIST) {
        buffer_add(body, "]}\n");
    }
    return 0;
}

void entries_free(struct entries *entries)
{
    buffer_free(&entries->reader.bytes);
}
