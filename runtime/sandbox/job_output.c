#include "runtime/sandbox/job_output.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/files.h"
#include "runtime/base/nonblocking_output.h"

static int lose(struct job_output *output, const char *where)
{
    if (errno != EPIPE)
        error_set(&output->lost, ERROR_DELIVERY_FAILED, "cannot write the job's output to %s: %s", where,
                  strerror(errno));
    return -1;
}

int job_output_push(struct job_output *output, int stream)
{
    int fd = output->io->output[stream];
    return fd >= 0 && nonblocking_output_push(fd, &output->streams[stream].kept.tail) < 0
               ? lose(output, stream ? "stderr" : "stdout")
               : 0;
}

int job_output_take(struct job_output *output, int stream, const struct frame *frame)
{
    struct output_stream *taken = &output->streams[stream];
    struct buffer *kept = &taken->kept.tail;
    size_t before = kept->length;
    /* Before the cap, which could otherwise cut a secret in two and keep its beginning. */
    AUTO_BUFFER struct buffer masked = {0};
    if (frame)
        mask_stream_add(&output->masks[stream], frame->body, frame->length, &masked);
    else
        mask_stream_finish(&output->masks[stream], &masked);
    taken->masked = output->masks[stream].found;
    output_cap_add(&taken->cap, masked.data, masked.length, kept);
    if (!frame)
        output_cap_finish(&taken->cap, kept);
    if (kept->length > before)
        taken->mid_line = kept->data[kept->length - 1] != '\n';
    int copy = output->io->copies[stream], outcome = 0;
    if (copy >= 0 && write_all(copy, buffer_text(kept) + before, kept->length - before) < 0)
        outcome = lose(output, "the state directory");
    if (job_output_push(output, stream) < 0)
        outcome = -1;
    struct error err;
    if (spool_limit_memory(&taken->kept, &err) < 0) {
        error_set(&output->lost, ERROR_DELIVERY_FAILED, "the job's output: %s", err.message);
        /* The rest is dropped, or it would pile up in memory until the job has stopped. */
        taken->cap.limit = MIN(taken->cap.limit, spool_length(&taken->kept));
        outcome = -1;
    }
    if (frame)
        job_output_notify(output);
    return outcome;
}

int job_output_take_rich(struct job_output *output, struct result *result, const struct frame *frame)
{
    struct mask_stream *mask = &output->rich_output_mask;
    AUTO_BUFFER struct buffer masked = {0};
    struct error err;
    mask->mask = output->masks[0].mask;
    if (frame) {
        mask_stream_add(mask, frame->body, frame->length, &masked);
    } else {
        mask_stream_finish(mask, &masked);
        result->streams[0].masked += mask->found;
    }
    /* Files are collected only afterwards, so the rich output is the beginning of the spool. */
    uint64_t limit = result->streams[0].cap.limit, kept = result->rich_output.length;
    size_t length = kept < limit ? MIN(masked.length, limit - kept) : 0;
    if (length == 0 || output->lost.code != ERROR_NONE)
        return 0;
    if (spool_append(&result->contents, masked.data, length, &err) < 0)
        return fail(&output->lost, ERROR_DELIVERY_FAILED, "the job's value and displays: %s", err.message);
    result->rich_output = spool_part(&result->contents, 0, kept + length);
    return 0;
}

void job_output_notify(struct job_output *output)
{
    const struct output_watcher *watcher = &output->io->watcher;
    output->watcher_is_behind = watcher->catch_up && watcher->catch_up(watcher->context);
}

size_t job_output_unread(const struct job_output *output, int stream)
{
    return output->io->output[stream] >= 0 ? output->streams[stream].kept.tail.length : 0;
}
