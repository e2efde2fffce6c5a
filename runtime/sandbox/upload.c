#include "runtime/sandbox/upload.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/sandbox/file_operation.h"

void upload_cancel(struct upload *upload)
{
    link_close(&upload->supervisor->link, upload->channel, 0, NULL);
    buffer_free(&upload->unsent);
    operation_finish(&upload->operation);
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct upload *upload = OWNER_OF(operation, struct upload, operation);
    upload->deadline = NEVER;
    if (frame->kind != FRAME_CLOSE)
        return true;
    int cause = (int)FRAME_HEAD(frame, struct wire_close).error;
    if (cause)
        error_set(&upload->outcome, file_error_code(cause), "%.*s", (int)frame->length, frame->body);
    else if (!upload->is_sent)
        return false;
    upload_cancel(upload);
    return true;
}

static void send_unsent(struct upload *upload)
{
    struct link *link = &upload->supervisor->link;
    struct buffer *unsent = &upload->unsent;
    size_t sent = 0;
    while (sent < unsent->length && link_wants_data(link, upload->channel)) {
        size_t length = MIN(unsent->length - sent, FRAME_CHUNK_BYTES);
        link_send(link,
                  (struct frame){FRAME_FILE_DATA, upload->channel, .body = unsent->data + sent, .length = length});
        sent += length;
    }
    buffer_drop_front(unsent, sent);
    if (sent && unsent->length == 0)
        loop_repeat(&upload->supervisor->loop);
    if (unsent->length == 0 && upload->is_last_written && !upload->is_sent) {
        link_send(link, (struct frame){FRAME_FILE_END, upload->channel});
        link_send(link, (struct frame){FRAME_END, upload->channel});
        upload->is_sent = true;
    }
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    struct upload *upload = OWNER_OF(operation, struct upload, operation);
    struct supervisor *supervisor = upload->supervisor;
    send_unsent(upload);
    if (upload_wants_data(upload))
        upload->deadline = NEVER;
    else if (upload->deadline == NEVER)
        upload->deadline = supervisor_answer_deadline(supervisor, 0, 0);
    else if (clock_now() >= upload->deadline)
        supervisor_miss_deadline(supervisor, &upload->deadline);
    operation_wake_at(operation, upload->deadline);
    if (supervisor_has_failed(supervisor)) {
        upload->outcome = supervisor->failure;
        upload_cancel(upload);
    }
}

void upload_start(struct upload *upload, struct supervisor *supervisor, const char *path, enum file_type type,
                  struct attributes attributes)
{
    struct wire_file file = {.attributes = attributes, .type = type, .follows_links = true};
    *upload = (struct upload){
        .operation = {advance, take_frame},
        .supervisor = supervisor,
        .channel = supervisor_open_channel(supervisor, FRAME_OPEN_UPLOAD, &upload->operation),
        .deadline = NEVER,
    };
    link_send(&supervisor->link, (struct frame){FRAME_FILE_BEGIN, upload->channel, &file, path, strlen(path)});
    operation_start(&upload->operation, &supervisor->loop);
}

bool upload_wants_data(const struct upload *upload)
{
    return upload->unsent.length == 0 && !upload->is_last_written;
}

void upload_write(struct upload *upload, const char *bytes, size_t length, bool is_last)
{
    buffer_append(&upload->unsent, bytes, length);
    upload->is_last_written = is_last;
    loop_repeat(&upload->supervisor->loop);
}
