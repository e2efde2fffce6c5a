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
#include "server/protocol/status_label.h"
#include "server/worker/worker.h"

/* How long a refill stays out of a job's way after it starts, and out of its reply's way after it ends. */
#define QUIET_AFTER_START (50 * MILLISECOND)
#define QUIET_AFTER_END MILLISECOND

static void finish_request(struct monitor *monitor, struct worker *worker, const struct worker_report *report)
{
    struct queued_request *request = worker->request;
    uint32_t operation = request->command.message.operation;
    worker->request = NULL;
    worker->state = worker->session && report->session_lives ? WORKER_WAITING : WORKER_LEAVING;
    request->account->running--;
    key_settle(monitor, request, &report->note);
    metrics_count_reply(monitor, status_label(report->failure));
    if (operation_needs(operation)->is_job)
        metrics_count_run(monitor, request, report);
    log_request(request, report->failure, report, &report->note);
    queue_free(monitor, request);
    if (admission_load(monitor).running == 0)
        monitor->refill_after = clock_now() + QUIET_AFTER_END;
    if (worker->session) {
        worker->session->is_open |= report->session_lives;
        worker->session->spec.runtime = report->runtime;
        worker->session->memory_held = report->memory_held;
    }
}

/* A pool's member may have been killed just before it was taken. An order that it never read cannot have run. */
static void pass_request_on(struct monitor *monitor, struct worker *dead)
{
    struct error err;
    struct worker *next = worker_start(monitor, NULL, &err);
    if (!next)
        return;
    struct queued_request *request = dead->request;
    dead->request = NULL;
    request->account->running--;
    worker_give(monitor, next, request);
}

static void receive_report(struct monitor *monitor, struct watch *control)
{
    static const struct worker_report lost = {.kind = REPORT_LEAVING,
                                              .status = STATUS_ERROR,
                                              .failure = ERROR_SYSTEM,
                                              .ran = true,
                                              .note = {ERROR_SYSTEM, "its supervisor was killed"}};
    struct worker *worker = OWNER_OF(control, struct worker, control);
    struct worker_report report;
    AUTO_CLOSE int sender = -1;
    ssize_t got = receive_with_fds(control->fd, &report, sizeof(report), &sender, 1);
    /* An order that it left unread is reported ahead of its own last words. */
    worker->missed_command |= got < 0 && errno == ECONNRESET;
    if (got < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return;
    bool gone = got != (ssize_t)sizeof(report);
    if (gone)
        report = lost;
    if (worker->pool)
        pool_take_report(worker, &report);
    if (gone && worker->request && worker->may_pass_request_on && worker->missed_command)
        pass_request_on(monitor, worker);
    if (worker->request && sender >= 0)
        unread_add(monitor, worker->request->account, take_fd(&sender), report.unread_bytes);
    /* One that announces its leaving still answers an order that crossed the announcement. */
    if (worker->request && (gone || report.kind == REPORT_DONE))
        finish_request(monitor, worker, &report);
    if (worker->session && !report.session_lives)
        session_end(monitor, worker->session, report.note.message);
    else if (worker->session)
        session_catch_up(monitor, worker->session);
    if (report.kind == REPORT_LEAVING && !worker->request)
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
    *worker = (struct worker){monitor->workers, {take_fd(&ours), receive_report}, WORKER_STARTING, pool};
    watch_add(monitor, &worker->control, EPOLLIN);
    return monitor->workers = worker;
}

void worker_give(struct monitor *monitor, struct worker *worker, struct queued_request *request)
{
    AUTO_BUFFER struct buffer packet = {0};
    int fds[COMMAND_FD_COUNT] = {request->reply.fd, request->body};
    size_t fd_count = request->body < 0 ? COMMAND_FD_BODY : request->key ? COMMAND_FD_COUNT : COMMAND_FD_KEPT_RESULT;
    if (request->key)
        key_descriptors(monitor, request, &fds[COMMAND_FD_KEPT_RESULT]);
    buffer_append(&packet, &request->command, sizeof(request->command));
    buffer_append(&packet, request->packed_head.data, request->packed_head.length);
    bool is_from_pool = worker->state == WORKER_WAITING && !worker->session;
    worker->state = WORKER_BUSY;
    worker->request = request;
    request->account->running++;
    /* If this fails the worker is made to leave, and its end settles the task. */
    worker->missed_command = send_with_fds(worker->control.fd, packet.data, packet.length, fds, fd_count) < 0;
    if (worker->missed_command)
        worker_dismiss(worker);
    worker->may_pass_request_on = is_from_pool;
    if (is_from_pool) {
        /* The descriptors are kept in case they must be passed on. */
        epoll_ctl(monitor->epoll, EPOLL_CTL_DEL, request->reply.fd, NULL);
    } else {
        watch_close(monitor, &request->reply);
        close_fd(&request->body);
    }
    monitor->refill_after = clock_now() + QUIET_AFTER_START;
}

int worker_send_policy(const struct monitor *monitor, struct worker *worker)
{
    AUTO_BUFFER struct buffer packet = {0};
    buffer_append(&packet, &(struct worker_command){.kind = COMMAND_NEW_POLICY}, sizeof(struct worker_command));
    buffer_add(&packet, monitor->policy->path ? monitor->policy->path : "");
    return send_with_fds(worker->control.fd, packet.data, packet.length, &monitor->policy_text, 1) < 0 ? -1 : 0;
}

void worker_cancel(struct worker *worker)
{
    worker->may_pass_request_on = false;
    send_with_fds(worker->control.fd, &(struct worker_command){.kind = COMMAND_CANCEL}, sizeof(struct worker_command),
                  NULL, 0);
}

void worker_dismiss(struct worker *worker)
{
    worker->may_pass_request_on = false;
    shutdown(worker->control.fd, SHUT_WR);
    if (!worker->request)
        worker->state = WORKER_LEAVING;
}
