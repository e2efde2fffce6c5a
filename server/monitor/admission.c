/*
 * When a task may start. There are caps on how many run, on the sum of their memory limits and on the disk space that
 * their results may need. Each caller has a bounded share of the queue, and the next turn goes to the caller with the
 * fewest running.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "runtime/base/files.h"
#include "server/monitor/monitor.h"
#include "server/protocol/status_label.h"

/* A refusal takes a worker, to be audited, but should not wait behind jobs. */
enum { REFUSALS_AT_ONCE = 8 };
#define WAITING_BYTES_MAX (UINT64_C(3) * REQUEST_BYTES_MAX)

static bool is_refusal(const struct queued_request *request)
{
    return request->command.refusal.code != ERROR_NONE;
}

/* A file's transfer goes at its client's pace, and holds up only its own session. */
static bool takes_a_slot(const struct queued_request *request)
{
    return !is_refusal(request) && operation_needs(request->command.message.operation)->slot;
}

/* An idle session counts what it holds, and a busy one its limit. Reading a file adds nothing. */
static uint64_t memory_to_add(const struct queued_request *request)
{
    const struct session *session = request->session;
    if (is_refusal(request) || !operation_needs(request->command.message.operation)->memory)
        return 0;
    return session ? session->memory - MIN(session->memory, session->memory_held) : request->memory;
}

struct load admission_load(const struct monitor *monitor)
{
    struct load load = {0};
    for (const struct worker *worker = monitor->workers; worker; worker = worker->next) {
        load.held_by_sessions += worker->session ? worker->session->memory_held : 0;
        load.held_by_pools += worker->pool ? worker->memory_in_pool : 0;
        if (!worker->request)
            continue;
        load.running += takes_a_slot(worker->request);
        load.refusing += is_refusal(worker->request);
        load.memory += memory_to_add(worker->request);
        load.result_bytes += worker->request->result_bytes;
    }
    load.memory += load.held_by_sessions;
    for (const struct queued_request *request = monitor->queue; request; request = request->next)
        load.waiting++;
    return load;
}

static void leave_queue(struct monitor *monitor, struct queued_request *request)
{
    for (struct queued_request **link = &monitor->queue; *link; link = &(*link)->next) {
        if (*link == request) {
            *link = request->next;
            request->account->waiting--;
            request->account->waiting_bytes -= request->body_bytes;
            return;
        }
    }
}

void queue_withdraw(struct monitor *monitor, struct queued_request *request)
{
    leave_queue(monitor, request);
    request->next = NULL;
    epoll_ctl(monitor->epoll, EPOLL_CTL_DEL, request->reply.fd, NULL);
}

void queue_free(struct monitor *monitor, struct queued_request *request)
{
    leave_queue(monitor, request);
    watch_close(monitor, &request->reply);
    close_fd(&request->body);
    buffer_free(&request->packed_head);
    free(request);
}

void queue_answer(struct monitor *monitor, struct queued_request *request, enum event_kind kind,
                  const struct buffer *payload)
{
    event_send(request->reply.fd,
               &(struct outgoing_event){.kind = kind, .payload = {.data = payload->data, .length = payload->length}});
    metrics_count_reply(monitor, status_label(ERROR_NONE));
    queue_free(monitor, request);
}

void queue_confirm(struct monitor *monitor, struct queued_request *request)
{
    queue_answer(monitor, request, EVENT_DONE, &(struct buffer){0});
}

static bool is_still_wanted(const struct monitor *monitor, const struct session *session)
{
    for (const struct queued_request *request = monitor->queue; request; request = request->next)
        if (request->session == session && request->command.message.operation == API_CREATE_SESSION)
            return true;
    return session->worker != NULL;
}

void queue_refuse(struct monitor *monitor, struct queued_request *request, const struct error *err)
{
    event_send_error(request->reply.fd, NULL, err);
    struct session *unborn = request->command.message.operation == API_CREATE_SESSION ? request->session : NULL;
    metrics_count_reply(monitor, status_label(err->code));
    if (!operation_needs(request->command.message.operation)->is_probe)
        log_request(request, err->code, NULL, err);
    key_settle(monitor, request, err);
    queue_free(monitor, request);
    if (unborn && !is_still_wanted(monitor, unborn))
        session_end(monitor, unborn, err->message);
}

static void drop_abandoned(struct monitor *monitor, struct watch *reply)
{
    queue_refuse(monitor, OWNER_OF(reply, struct queued_request, reply),
                 &(struct error){ERROR_CANCELLED, "the client went away"});
}

static bool waits_for_its_session(const struct queued_request *request)
{
    const struct session *session = request->session;
    if (!session)
        return false;
    /* The first to create a session goes ahead; whoever asks for the same name meanwhile waits for it. */
    if (!session->worker)
        return request->command.message.operation != API_CREATE_SESSION;
    return session->worker->state != WORKER_WAITING;
}

static bool comes_before(const struct account *one, const struct account *other)
{
    return one->running != other->running ? one->running < other->running : one->last_turn < other->last_turn;
}

/* Pools count only against a cgroup's limit, and never hold up the only job, since they would not shrink for it. */
static bool has_room(const struct server_settings *settings, const struct load *load, uint64_t more)
{
    return load->memory + more <= settings->memory_bytes &&
           (load->running == 0 || load->memory + load->held_by_pools + more <= settings->memory_with_pools_bytes);
}

/* The results of the running jobs must fit on the disk together. Few are as large as they may be, so one can always
 * try. */
static bool has_disk_room(const struct monitor *monitor, const struct load *load, const struct queued_request *request)
{
    struct statvfs disk;
    if (!request->result_bytes || !load->result_bytes || fstatvfs(monitor->engine.state.fd, &disk) < 0 ||
        !disk.f_blocks)
        return true;
    return load->result_bytes + request->result_bytes + disk_reserve(&disk) <= disk.f_bavail * disk.f_frsize;
}

/*
 * A large job whose turn it is holds back the small ones, or it would never start. That is no use if it would not fit
 * beside the sessions even with nothing running, so then it is passed over.
 */
static struct queued_request *next_to_start(const struct monitor *monitor)
{
    const struct server_settings *settings = &monitor->policy->server;
    struct load load = admission_load(monitor);
    struct queued_request *best = NULL;
    for (struct queued_request *request = monitor->queue; request; request = request->next) {
        uint64_t more = memory_to_add(request);
        if (request->awaited_key.hex[0] || waits_for_its_session(request) ||
            (more && load.held_by_sessions + more > settings->memory_bytes))
            continue;
        if (takes_a_slot(request) &&
            (unread_holds_up(monitor, request->account) || !has_disk_room(monitor, &load, request)))
            continue;
        if (takes_a_slot(request))
            best = !best || comes_before(request->account, best->account) ? request : best;
        else if (is_refusal(request) ? load.refusing < REFUSALS_AT_ONCE : more == 0 || has_room(settings, &load, more))
            return request;
    }
    bool fits = best && load.running < settings->concurrency && has_room(settings, &load, memory_to_add(best));
    return fits ? best : NULL;
}

static void start_request(struct monitor *monitor, struct queued_request *request)
{
    struct error err;
    struct session *session = request->session;
    if (session && session->is_open && request->command.message.operation == API_CREATE_SESSION) {
        queue_answer(monitor, request, EVENT_SESSION, &session->description);
        return;
    }
    struct worker *worker = session ? session->worker : is_refusal(request) ? NULL : pool_take(monitor, request);
    if (!worker && !(worker = worker_start(monitor, NULL, &err))) {
        queue_refuse(monitor, request, &err);
        return;
    }
    if (session) {
        worker->session = session;
        session->worker = worker;
    }
    leave_queue(monitor, request);
    if (takes_a_slot(request))
        request->account->last_turn = ++monitor->turns;
    worker_give(monitor, worker, request);
}

static void start_what_may(struct monitor *monitor)
{
    for (struct queued_request *request; monitor->queue && (request = next_to_start(monitor));)
        start_request(monitor, request);
}

void queue_submit(struct monitor *monitor, struct queued_request *request)
{
    struct account *account = request->account;
    struct queued_request **end = &monitor->queue;
    while (*end)
        end = &(*end)->next;
    *end = request;
    account->waiting++;
    account->waiting_bytes += request->body_bytes;
    start_what_may(monitor);

    struct queued_request *waiting = monitor->queue;
    while (waiting && waiting != request)
        waiting = waiting->next;
    if (!waiting)
        return;
    if (account->waiting > monitor->policy->server.queue || account->waiting_bytes > WAITING_BYTES_MAX) {
        queue_refuse(monitor, waiting,
                     &(struct error){ERROR_BUSY, "the server is full, and so is your queue; try again"});
    } else if (!waiting->key) {
        waiting->reply.handle = drop_abandoned;
        watch_add(monitor, &waiting->reply, 0);
    }
}

int64_t admission_tick(struct monitor *monitor)
{
    static const struct error waited = {ERROR_BUSY, "the request waited for all of server.queue_timeout; try again"};
    int64_t patience = (int64_t)monitor->policy->server.queue_timeout_ms * MILLISECOND;
    while (monitor->queue && clock_now() >= monitor->queue->arrived + patience)
        queue_refuse(monitor, monitor->queue, &waited);
    start_what_may(monitor);
    return monitor->queue ? monitor->queue->arrived + patience : NEVER;
}
