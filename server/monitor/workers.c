/* The monitor's side of its workers. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/sockets.h"
#include "server/monitor/monitor.h"
#include "server/worker/worker.h"

/* How long a refill stays out of a job's way after it starts, and out of its reply's way after it ends. */
#define QUIET_AFTER_START (50 * MILLISECOND)
#define QUIET_AFTER_END MILLISECOND

static void finish_task(struct monitor *monitor, struct worker *worker, const struct report *report)
{
    struct task *task = worker->task;
    uint32_t operation = task->order.call.operation;
    worker->task = NULL;
    worker->state = worker->session && report->session_lives ? WORKER_WAITING : WORKER_LEAVING;
    task->account->running--;
    key_settle(monitor, task, &report->note);
    metrics_count_reply(monitor, report->http_status);
    if (operation == OPERATION_RUN || operation == OPERATION_SESSION_RUN)
        metrics_count_run(monitor, task, report);
    log_task(task, report->http_status, report, &report->note);
    task_free(monitor, task);
    if (admission_load(monitor).running == 0)
        monitor->refill_after = clock_now() + QUIET_AFTER_END;
    if (worker->session) {
        worker->session->is_open |= report->session_lives;
        worker->session->grant.runtime = report->runtime;
        worker->session->memory_held = report->memory_held;
    }
}

/* A pool's member may have been killed just before it was taken. An order that it never read cannot have run. */
static void pass_task_on(struct monitor *monitor, struct worker *dead)
{
    struct error err;
    struct worker *next = worker_start(monitor, NULL, &err);
    if (!next)
        return;
    struct task *task = dead->task;
    dead->task = NULL;
    task->account->running--;
    worker_give(monitor, next, task);
}

static void hear(struct monitor *monitor, struct watch *control)
{
    static const struct report lost = {REPORT_LEAVING, .status = STATUS_ERROR, .http_status = HTTP_INTERNAL_ERROR,
                                       .ran = true, .note = {ERROR_SYSTEM, "its supervisor was killed"}};
    struct worker *worker = OWNER_OF(control, struct worker, control);
    struct report report;
    AUTO_CLOSE int sender = -1;
    ssize_t got = receive_with_fds(control->fd, &report, sizeof(report), &sender, 1);
    /* An order that it left unread is reported ahead of its own last words. */
    worker->missed_order |= got < 0 && errno == ECONNRESET;
    if (got < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return;
    bool gone = got != (ssize_t)sizeof(report);
    if (gone)
        report = lost;
    if (worker->pool)
        pool_hear(worker, &report);
    if (gone && worker->task && worker->may_pass_task_on && worker->missed_order)
        pass_task_on(monitor, worker);
    if (worker->task && sender >= 0)
        unread_add(monitor, worker->task->account, take_fd(&sender), report.unread_bytes);
    /* One that announces its leaving still answers an order that crossed the announcement. */
    if (worker->task && (gone || report.event == REPORT_DONE))
        finish_task(monitor, worker, &report);
    if (worker->session && !report.session_lives)
        session_end(monitor, worker->session, report.note.message);
    else if (worker->session)
        session_catch_up(monitor, worker->session);
    if (report.event == REPORT_LEAVING && !worker->task)
        worker_dismiss(worker);
    if (gone) {
        LIST_REMOVE(monitor->workers, worker);
        watch_close(monitor, control);
        free(worker);
    }
}

struct worker *worker_start(struct monitor *monitor, struct pool *pool, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        error_set_errno(err, "cannot make a socket for a supervisor");
        return NULL;
    }
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    pid_t child = children_fork(monitor);
    if (child == 0)
        worker_main(monitor->policy, monitor->options->state_path, theirs, pool ? pool->role : NULL);
    if (child < 0) {
        error_set_errno(err, "cannot start a supervisor");
        return NULL;
    }
    struct worker *worker = xcalloc(1, sizeof(*worker));
    *worker = (struct worker){monitor->workers, {take_fd(&ours), hear}, WORKER_STARTING, pool};
    watch_add(monitor, &worker->control, EPOLLIN);
    return monitor->workers = worker;
}

void worker_give(struct monitor *monitor, struct worker *worker, struct task *task)
{
    AUTO_BUFFER struct buffer message = {0};
    int fds[ORDER_FD_COUNT] = {task->reply.fd, task->body};
    size_t fd_count = task->body < 0 ? ORDER_FD_BODY : task->key ? ORDER_FD_COUNT : ORDER_FD_KEPT_RESULT;
    if (task->key)
        key_descriptors(monitor, task, &fds[ORDER_FD_KEPT_RESULT]);
    buffer_append(&message, &task->order, sizeof(task->order));
    buffer_append(&message, task->head.data, task->head.length);
    bool is_from_pool = worker->state == WORKER_WAITING && !worker->session;
    worker->state = WORKER_BUSY;
    worker->task = task;
    task->account->running++;
    /* If this fails the worker is made to leave, and its end settles the task. */
    worker->missed_order = send_with_fds(worker->control.fd, message.data, message.length, fds, fd_count) < 0;
    if (worker->missed_order)
        worker_dismiss(worker);
    worker->may_pass_task_on = is_from_pool;
    if (is_from_pool) {
        /* The descriptors are kept in case they must be passed on. */
        epoll_ctl(monitor->epoll, EPOLL_CTL_DEL, task->reply.fd, NULL);
    } else {
        watch_close(monitor, &task->reply);
        close_fd(&task->body);
    }
    monitor->refill_after = clock_now() + QUIET_AFTER_START;
}

int worker_send_policy(const struct monitor *monitor, struct worker *worker)
{
    AUTO_BUFFER struct buffer message = {0};
    buffer_append(&message, &(struct order){.is_new_policy = true}, sizeof(struct order));
    buffer_add(&message, monitor->policy->path ? monitor->policy->path : "");
    return send_with_fds(worker->control.fd, message.data, message.length, &monitor->policy_text, 1) < 0 ? -1 : 0;
}

void worker_cancel(struct worker *worker)
{
    worker->may_pass_task_on = false;
    send_with_fds(worker->control.fd, &(struct order){.call.operation = OPERATION_CANCEL}, sizeof(struct order), NULL,
                  0);
}

void worker_dismiss(struct worker *worker)
{
    worker->may_pass_task_on = false;
    shutdown(worker->control.fd, SHUT_WR);
    if (!worker->task)
        worker->state = WORKER_LEAVING;
}
