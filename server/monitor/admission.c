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
#include "server/protocol/reply.h"

/* A refusal takes a worker, to be audited, but should not wait behind jobs. */
enum { REFUSALS_AT_ONCE = 8 };
#define WAITING_BYTES_MAX (UINT64_C(3) * REQUEST_BYTES_MAX)

static bool is_refusal(const struct task *task)
{
    return task->order.refusal.code != ERROR_NONE;
}

/* A file's transfer goes at its client's pace, and holds up only its own session. */
static bool takes_a_slot(const struct task *task)
{
    uint32_t operation = task->order.call.operation;
    return !is_refusal(task) && operation != OPERATION_GET_FILE && operation != OPERATION_PUT_FILE;
}

/* An idle session counts what it holds, and a busy one its limit. Reading a file adds nothing. */
static uint64_t memory_to_add(const struct task *task)
{
    const struct session *session = task->session;
    if (is_refusal(task) || task->order.call.operation == OPERATION_GET_FILE)
        return 0;
    return session ? session->memory - MIN(session->memory, session->memory_held) : task->memory;
}

struct load admission_load(const struct monitor *monitor)
{
    struct load load = {0};
    for (const struct worker *worker = monitor->workers; worker; worker = worker->next) {
        load.held_by_sessions += worker->session ? worker->session->memory_held : 0;
        load.held_by_pools += worker->pool ? worker->memory_in_pool : 0;
        if (!worker->task)
            continue;
        load.running += takes_a_slot(worker->task);
        load.refusing += is_refusal(worker->task);
        load.memory += memory_to_add(worker->task);
        load.result_bytes += worker->task->result_bytes;
    }
    load.memory += load.held_by_sessions;
    for (const struct task *task = monitor->queue; task; task = task->next)
        load.waiting++;
    return load;
}

static void leave_queue(struct monitor *monitor, struct task *task)
{
    for (struct task **link = &monitor->queue; *link; link = &(*link)->next) {
        if (*link == task) {
            *link = task->next;
            task->account->waiting--;
            task->account->waiting_bytes -= task->body_bytes;
            return;
        }
    }
}

void task_withdraw(struct monitor *monitor, struct task *task)
{
    leave_queue(monitor, task);
    task->next = NULL;
    epoll_ctl(monitor->epoll, EPOLL_CTL_DEL, task->reply.fd, NULL);
}

void task_free(struct monitor *monitor, struct task *task)
{
    leave_queue(monitor, task);
    watch_close(monitor, &task->reply);
    close_fd(&task->body);
    buffer_free(&task->head);
    free(task);
}

void task_answer(struct monitor *monitor, struct task *task, enum content content, const struct buffer *body)
{
    reply_whole(task->reply.fd, HTTP_OK, content, body);
    metrics_count_reply(monitor, HTTP_OK);
    task_free(monitor, task);
}

static bool is_still_wanted(const struct monitor *monitor, const struct session *session)
{
    for (const struct task *task = monitor->queue; task; task = task->next)
        if (task->session == session && task->order.call.operation == OPERATION_CREATE_SESSION)
            return true;
    return session->worker != NULL;
}

void task_refuse(struct monitor *monitor, struct task *task, const struct error *err)
{
    enum http_status status = reply_error(task->reply.fd, err);
    struct session *unborn = task->order.call.operation == OPERATION_CREATE_SESSION ? task->session : NULL;
    metrics_count_reply(monitor, status);
    if (task->order.call.operation != OPERATION_READY)
        log_task(task, status, NULL, err);
    key_settle(monitor, task, err);
    task_free(monitor, task);
    if (unborn && !is_still_wanted(monitor, unborn))
        session_end(monitor, unborn, err->message);
}

static void drop_abandoned(struct monitor *monitor, struct watch *reply)
{
    task_refuse(monitor, OWNER_OF(reply, struct task, reply), &(struct error){ERROR_CANCELLED, "the client went away"});
}

static bool waits_for_its_session(const struct task *task)
{
    const struct session *session = task->session;
    if (!session)
        return false;
    /* The first to create a session goes ahead; whoever asks for the same name meanwhile waits for it. */
    if (!session->worker)
        return task->order.call.operation != OPERATION_CREATE_SESSION;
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
static bool has_disk_room(const struct monitor *monitor, const struct load *load, const struct task *task)
{
    struct statvfs disk;
    if (!task->result_bytes || !load->result_bytes || fstatvfs(monitor->engine.state.fd, &disk) < 0 || !disk.f_blocks)
        return true;
    return load->result_bytes + task->result_bytes + disk_reserve(&disk) <= disk.f_bavail * disk.f_frsize;
}

/*
 * A large job whose turn it is holds back the small ones, or it would never start. That is no use if it would not fit
 * beside the sessions even with nothing running, so then it is passed over.
 */
static struct task *next_to_start(const struct monitor *monitor)
{
    const struct server_settings *settings = &monitor->policy->server;
    struct load load = admission_load(monitor);
    struct task *best = NULL;
    for (struct task *task = monitor->queue; task; task = task->next) {
        uint64_t more = memory_to_add(task);
        if (task->awaited_key.hex[0] || waits_for_its_session(task) ||
            (more && load.held_by_sessions + more > settings->memory_bytes))
            continue;
        if (takes_a_slot(task) && (unread_holds_up(monitor, task->account) || !has_disk_room(monitor, &load, task)))
            continue;
        if (takes_a_slot(task))
            best = !best || comes_before(task->account, best->account) ? task : best;
        else if (is_refusal(task) ? load.refusing < REFUSALS_AT_ONCE : more == 0 || has_room(settings, &load, more))
            return task;
    }
    bool fits = best && load.running < settings->concurrency && has_room(settings, &load, memory_to_add(best));
    return fits ? best : NULL;
}

static void start_task(struct monitor *monitor, struct task *task)
{
    struct error err;
    struct session *session = task->session;
    if (session && session->is_open && task->order.call.operation == OPERATION_CREATE_SESSION) {
        task_answer(monitor, task, CONTENT_JSON, &session->description);
        return;
    }
    struct worker *worker = session ? session->worker : is_refusal(task) ? NULL : pool_take(monitor, task);
    if (!worker && !(worker = worker_start(monitor, NULL, &err))) {
        task_refuse(monitor, task, &err);
        return;
    }
    if (session) {
        worker->session = session;
        session->worker = worker;
    }
    leave_queue(monitor, task);
    if (takes_a_slot(task))
        task->account->last_turn = ++monitor->turns;
    worker_give(monitor, worker, task);
}

static void start_what_may(struct monitor *monitor)
{
    for (struct task *task; monitor->queue && (task = next_to_start(monitor));)
        start_task(monitor, task);
}

void task_submit(struct monitor *monitor, struct task *task)
{
    struct account *account = task->account;
    struct task **end = &monitor->queue;
    while (*end)
        end = &(*end)->next;
    *end = task;
    account->waiting++;
    account->waiting_bytes += task->body_bytes;
    start_what_may(monitor);

    struct task *waiting = monitor->queue;
    while (waiting && waiting != task)
        waiting = waiting->next;
    if (!waiting)
        return;
    if (account->waiting > monitor->policy->server.queue || account->waiting_bytes > WAITING_BYTES_MAX) {
        task_refuse(monitor, waiting,
                    &(struct error){ERROR_BUSY, "the server is full, and so is your queue; try again"});
    } else if (!waiting->key) {
        waiting->reply.handle = drop_abandoned;
        watch_add(monitor, &waiting->reply, 0);
    }
}

int64_t admission_tend(struct monitor *monitor)
{
    static const struct error waited = {ERROR_BUSY, "the request waited for all of server.queue_timeout; try again"};
    int64_t patience = (int64_t)monitor->policy->server.queue_timeout_ms * MILLISECOND;
    while (monitor->queue && clock_now() >= monitor->queue->arrived + patience)
        task_refuse(monitor, monitor->queue, &waited);
    start_what_may(monitor);
    return monitor->queue ? monitor->queue->arrived + patience : NEVER;
}
