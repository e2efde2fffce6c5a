#include "server/worker/delivery.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/process.h"

/* Bytes for each entry of a result's lists, beside its path. */
enum { ENTRY_BYTES = 64, KEPT_PIECE_BYTES = 1 << 20 };

static uint64_t bytes_held_by(const struct result *result)
{
    uint64_t bytes = spool_length(&result->streams[0].kept) + spool_length(&result->streams[1].kept) +
                     spool_length(&result->contents);
    for (size_t i = 0; i < result->file_count; i++)
        bytes += ENTRY_BYTES + strlen(result->files[i].path);
    for (size_t i = 0; i < result->directory_count; i++)
        bytes += ENTRY_BYTES + strlen(result->directories[i].path);
    for (size_t i = 0; i < result->skipped_count; i++)
        bytes += ENTRY_BYTES + strlen(result->skipped[i].path) + strlen(result->skipped[i].link ?: "");
    return bytes;
}

static void print_result(const struct result *result, json_printer print, void *context)
{
    struct json json = json_to_printer(print, context);
    result_write(&json, result);
    json_finish(&json);
    print(context, "\n", 1);
}

struct keeping {
    struct kept_result *kept;
    struct buffer pending;
};

static void print_to_kept(void *context, const char *bytes, size_t length)
{
    struct keeping *keeping = context;
    buffer_append(&keeping->pending, bytes, length);
    if (keeping->pending.length < KEPT_PIECE_BYTES)
        return;
    kept_result_append(keeping->kept, keeping->pending.data, keeping->pending.length);
    buffer_truncate(&keeping->pending, 0);
}

static void keep(struct kept_result *kept, const struct result *result, const struct worker_report *report)
{
    struct keeping keeping = {kept};
    print_result(result, print_to_kept, &keeping);
    kept_result_append(kept, keeping.pending.data, keeping.pending.length);
    kept_result_commit(kept, report->http_status, report->ran);
    buffer_free(&keeping.pending);
}

/* Succeeds only if that takes no wait. The report goes first, so that the client's next request finds the slot free. */
static bool send_at_once(const struct worker_state *worker, struct active_request *active, struct event_stream *events)
{
    AUTO_BUFFER struct buffer text = {0};
    struct sender *sender = &events->sender;
    if (bytes_held_by(events->result) > PIECE_BYTES_MAX)
        return false;
    if (events->has_begun)
        event_stream_add_rest(events);
    result_append(&text, events->result);
    if (sender->pending.length + text.length > PIECE_BYTES_MAX ||
        poll(&(struct pollfd){sender->socket, POLLOUT, 0}, 1, 0) <= 0)
        return false;
    sender->next.length = events->has_begun ? LENGTH_UNKNOWN : text.length;
    buffer_append(&sender->pending, text.data, text.length);
    active_request_report(worker, active);
    sender_flush(sender, true, -1);
    return true;
}

static void print_to_client(void *context, const char *bytes, size_t length)
{
    struct sender *sender = context;
    buffer_append(&sender->pending, bytes, length);
    if (sender->pending.length >= PIECE_BYTES_MAX)
        sender_flush(sender, false, -1);
}

static void send_slowly(struct event_stream *events, json_printer print)
{
    if (events->has_begun)
        event_stream_finish(events);
    print_result(events->result, print, &events->sender);
    sender_flush(&events->sender, true, -1);
}

static void print_or_exit(void *context, const char *bytes, size_t length)
{
    print_to_client(context, bytes, length);
    if (((struct sender *)context)->is_lost)
        _exit(0);
}

/* It keeps nothing of the sandbox, whose end is signalled by descriptors being closed. */
static _Noreturn void become_sender(struct event_stream *events, int monitor)
{
    const struct result *result = events->result;
    const struct spool *spools[] = {&result->streams[0].kept, &result->streams[1].kept, &result->contents};
    int needed[3 + COUNT_OF(spools)] = {STDERR_FILENO, events->sender.socket, monitor};
    size_t count = 3;
    for (size_t i = 0; i < COUNT_OF(spools); i++)
        if (spools[i]->has_file)
            needed[count++] = spools[i]->file;
    close_all_except(needed, count);
    prctl(PR_SET_NAME, "runtier-reply");
    events->sender.control = monitor;
    send_slowly(events, print_or_exit);
    _exit(0);
}

void deliver_result(const struct worker_state *worker, struct active_request *active, struct event_stream *events,
                    struct kept_result *kept)
{
    struct worker_report *report = &active->report;
    if (kept->usage)
        keep(kept, events->result, report);
    if (!events->has_begun)
        events->sender.next = (struct piece){report->http_status, CONTENT_JSON, .length = LENGTH_UNKNOWN};
    if (events->sender.is_lost || send_at_once(worker, active, events))
        return;

    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    AUTO_CLOSE int ours = ends[0], monitors = ends[1];
    report->unread_bytes = bytes_held_by(events->result);
    active_request_report_with(worker, active, monitors);
    close_fd(&monitors);
    /* It becomes the monitor's child, since it may outlive this worker. */
    long child = ours < 0 ? -1 : syscall(SYS_clone, CLONE_PARENT | SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0)
        become_sender(events, ours);
    if (child < 0)
        send_slowly(events, print_to_client);
}
