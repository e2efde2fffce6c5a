#include "runtime/wire/files.h"

#include <string.h>

#include "runtime/base/path.h"
#include "runtime/wire/frame.h"

int file_entry_read(struct arena *arena, const struct frame *frame, struct file_entry *entry)
{
    struct wire_entry head = FRAME_HEAD(frame, struct wire_entry);
    const char *text = frame_text(arena, frame);
    if (!text || head.path_length > frame->length || head.type >= TYPE_COUNT || head.note >= NOTE_COUNT ||
        head.size > INT64_MAX)
        return -1;
    *entry = (struct file_entry){
        .head = head, .path = arena_copy(arena, text, head.path_length), .link = (char *)text + head.path_length};
    bool is_clean = strcmp(path_clean(arena, entry->path), entry->path) == 0;
    return is_clean && entry->path[0] != '/' && !path_has_dot_dot(entry->path) ? 0 : -1;
}

struct frame file_entry_frame(struct file_entry *entry, uint32_t channel, struct buffer *body)
{
    buffer_add(body, entry->path);
    entry->head.path_length = (uint32_t)body->length;
    buffer_add(body, entry->link ? entry->link : "");
    return (struct frame){FRAME_ENTRY, channel, &entry->head, body->data, body->length};
}
