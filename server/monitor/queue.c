#include "server/monitor/queue.h"

#include <stdlib.h>

#include "runtime/base/files.h"
#include "server/monitor/config.h"
#include "server/monitor/keys.h"
#include "server/monitor/log.h"
#include "server/monitor/metrics.h"
#include "server/monitor/sessions.h"
#include "server/monitor/workers.h"
#include "server/protocol/status_label.h"

static bool measure_disk(struct statvfs *disk)
{
    return fstatvfs(config_engine()->state.fd, disk) == 0 && disk->f_blocks != 0;
}

static void start(struct admission_entry *entry)
{
    struct queued_request *request = REQUEST_OF(entry);
    struct error err;
    watch_remove(&request->reply);
    /* An earlier request for a session of the same name may have created it meanwhile. */
    if (entry->creates_session && entry->session && entry->session->is_open)
        queue_answer(request, EVENT_SESSION, &session_of(request)->description);
    else if (workers_start_request(request, &err) < 0)
        queue_refuse(request, &err);
}

static void refuse(struct admission_entry *entry, const struct error *why)
{
    queue_refuse(REQUEST_OF(entry), why);
}

static const struct admission_hooks hooks = {
    .now = clock_now, .measure_disk = measure_disk, .start = start, .refuse = refuse};
static struct admission admission = {.hooks = &hooks};

void queue_use_settings(const struct server_settings *settings)
{
    admission.settings = settings;
}

struct admission *queue_admission(void)
{
    return &admission;
}

const struct operation_needs *request_needs(const struct queued_request *request)
{
    return operation_needs(request->command.message.operation);
}

void queue_withdraw(struct queued_request *request)
{
    admission_remove(&admission, &request->entry);
    watch_remove(&request->reply);
}

void queue_free(struct queued_request *request)
{
    admission_remove(&admission, &request->entry);
    watch_close(&request->reply);
    close_fd(&request->body);
    close_fd(&request->input);
    close_fd(&request->resizes);
    buffer_free(&request->packed_head);
    free(request);
}

void queue_answer(struct queued_request *request, enum event_kind kind, const struct buffer *payload)
{
    const struct outgoing_event event = {.kind = kind, .payload = {.data = payload->data, .length = payload->length}};
    event_send(request->reply.fd, &event);
    metrics_count_reply(status_label(ERROR_NONE));
    queue_free(request);
}

void queue_confirm(struct queued_request *request)
{
    queue_answer(request, EVENT_DONE, &(struct buffer){0});
}

void queue_refuse(struct queued_request *request, const struct error *err)
{
    struct session *uncreated = request->entry.creates_session ? session_of(request) : NULL;
    event_send_error(request->reply.fd, NULL, err);
    metrics_count_reply(status_label(err->code));
    if (!request_needs(request)->is_probe)
        log_request(request, err->code, NULL, err);
    key_settle(request, err);
    queue_free(request);
    if (uncreated)
        session_end_if_unwanted(uncreated, err->message);
}

static void drop_abandoned(struct watch *reply)
{
    static const struct error gone = {ERROR_CANCELLED, "the client went away"};
    queue_refuse(OWNER_OF(reply, struct queued_request, reply), &gone);
}

void queue_submit(struct queued_request *request)
{
    /* A request that has a key goes on without its client. */
    if (admission_submit(&admission, &request->entry) && !request->key) {
        request->reply.handle = drop_abandoned;
        watch_add(&request->reply, 0);
    }
}
