#include "runtime/sandbox/download.h"

void download_cancel(struct download *download)
{
    link_close(&download->supervisor->link, download->channel, 0, NULL);
    collector_drop_file(&download->collector);
    operation_finish(&download->operation);
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct download *download = OWNER_OF(operation, struct download, operation);
    if (frame->kind != FRAME_CLOSE)
        return collector_take(&download->collector, frame) == 0;
    download->is_complete = !download->collector.file.path && FRAME_HEAD(frame, struct wire_close).error == 0;
    return download->is_complete;
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    struct download *download = OWNER_OF(operation, struct download, operation);
    struct supervisor *supervisor = download->supervisor;
    if (!download->is_complete && clock_now() >= download->deadline)
        supervisor_miss_deadline(supervisor, &download->deadline);
    link_acknowledge(&supervisor->link, download->channel, 0);
    operation_wake_at(operation, download->deadline);
    if (download->is_complete || supervisor_has_failed(supervisor))
        download_cancel(download);
}

void download_start(struct download *download, struct supervisor *supervisor, const struct collection *request)
{
    struct link *link = &supervisor->link;
    *download = (struct download){
        .operation = {advance, take_frame},
        .supervisor = supervisor,
        .channel = supervisor_open_channel(supervisor, FRAME_OPEN_DOWNLOAD, &download->operation),
        .deadline = supervisor_answer_deadline(supervisor, request->budget_bytes, COLLECT_FILES_MAX),
    };
    collector_begin(&download->collector, request, &supervisor->secrets->mask);
    for (size_t i = 0; i < request->patterns.count; i++)
        link_send_text(link, FRAME_PATTERN, download->channel, request->patterns.items[i]);
    link_send(link, (struct frame){FRAME_COLLECT, download->channel, &(struct wire_collect){request->budget_bytes}});
    operation_start(&download->operation, &supervisor->loop);
}
