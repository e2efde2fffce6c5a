#include "server/worker/worker.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/policy/exposure.h"
#include "runtime/sandbox/exchange.h"
#include "server/protocol/reply.h"

/* A member is replaced after this long, so that updates to the host reach the pools. */
#define MEMBER_LIFETIME (900 * SECOND)

enum { REPLY_HEAD_START_MS = 2 };

static void send_report(const struct post *post, const struct report *report)
{
    send(post->control, report, sizeof(*report), MSG_NOSIGNAL);
}

void post_say_leaving(const struct post *post, const struct error *why)
{
    send_report(post, &(struct report){REPORT_LEAVING, .note = *why});
}

bool assignment_is_work(const struct assignment *assignment)
{
    return assignment->order.call.operation != OPERATION_CANCEL && !assignment->order.is_new_policy;
}

bool assignment_receive(struct post *post, struct assignment *assignment)
{
    static char message[sizeof(struct order) + CALL_HEAD_MAX];
    *assignment = (struct assignment){.report.event = REPORT_DONE};
    ssize_t got = receive_with_fds(post->control, message, sizeof(message), assignment->fds, ORDER_FD_COUNT);
    if (got < (ssize_t)sizeof(struct order))
        return false;
    memcpy(&assignment->order, message, sizeof(struct order));
    buffer_append(&assignment->head, message + sizeof(struct order), (size_t)got - sizeof(struct order));
    if (!assignment_is_work(assignment)) {
        assignment->cancel = -1;
        return assignment->has_reported = true;
    }
    post->engine.audit.caller = &assignment->order.caller;
    assignment->cancel = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_ctl(assignment->cancel, EPOLL_CTL_ADD, post->control, &(struct epoll_event){EPOLLIN}) < 0 ||
        (assignment->fds[ORDER_FD_KEPT_RESULT] < 0 &&
         epoll_ctl(assignment->cancel, EPOLL_CTL_ADD, assignment->fds[ORDER_FD_REPLY], &(struct epoll_event){0}) < 0))
        error_set_errno(&assignment->order.refusal, "cannot watch for a cancellation");
    return true;
}

void assignment_report(const struct post *post, struct assignment *assignment)
{
    if (!assignment->has_reported)
        send_report(post, &assignment->report);
    assignment->has_reported = true;
}

void assignment_report_with(const struct post *post, struct assignment *assignment, int sender)
{
    send_with_fds(post->control, &assignment->report, sizeof(assignment->report), &sender, sender >= 0);
    assignment->has_reported = true;
}

void assignment_end(const struct post *post, struct assignment *assignment)
{
    assignment_report(post, assignment);
    /* A teardown takes a CPU, which the front may need first. It hangs up once it has passed the reply on. */
    if (!post->session[0] && assignment->report.warm)
        poll(&(struct pollfd){assignment->fds[ORDER_FD_REPLY], 0, 0}, 1, REPLY_HEAD_START_MS);
    for (size_t i = 0; i < ORDER_FD_COUNT; i++)
        close_fd(&assignment->fds[i]);
    close_fd(&assignment->cancel);
    buffer_free(&assignment->head);
}

void assignment_refuse(struct assignment *assignment, const struct error *err)
{
    assignment->report.http_status = reply_error(assignment->fds[ORDER_FD_REPLY], err);
    assignment->report.note = *err;
}

static int yield_the_cpu(void *prepared, struct error *err)
{
    (void)err;
    cgroup_set_background(&((struct prepared_sandbox *)prepared)->sandbox.cgroup, true);
    return 0;
}

int post_start_sandbox(struct post *post, int cancel_fd, enum sandbox_use use, struct error *err)
{
    struct engine *engine = &post->engine;
    const struct plan *plan = &post->outline.plan;
    if (post->broken.code != ERROR_NONE) {
        *err = post->broken;
        return -1;
    }
    if (outline_plan(&post->outline, engine, post->policy, err) < 0 ||
        exposure_check(post->policy, plan->sandbox.role, engine->state_path, &engine->mounts, err) < 0)
        return -1;
    post->has_sandbox = true;
    if (prepared_open(&post->prepared, engine, plan, err) < 0)
        return -1;
    post->prepared.use = use;
    if (prepared_start(&post->prepared,
                       use == SANDBOX_FOR_POOL ? &(struct start_hook){yield_the_cpu, &post->prepared} : NULL, cancel_fd,
                       err) < 0)
        return -1;
    return sandbox_limit(&post->prepared.sandbox, &plan->sandbox.limits, err);
}

void post_close_sandbox(struct post *post)
{
    if (post->has_sandbox) {
        cgroup_set_background(&post->prepared.sandbox.cgroup, true);
        prepared_close(&post->prepared, TEARDOWN_WAIT);
    }
    post->has_sandbox = false;
}

static int start_member(struct post *post, struct error *warning, struct error *err)
{
    if (post_start_sandbox(post, post->control, SANDBOX_FOR_POOL, err) < 0)
        return -1;
    if (prepared_start_python(&post->prepared, post->control, warning, err) == 0)
        return 0;
    if (err->code == ERROR_CANCELLED)
        return -1;
    /* A preload that breaks a limit can take the sandbox with it. One without Python is still worth having. */
    error_set(warning, err->code, "Python cannot be started ahead, so each job starts its own: %.900s", err->message);
    *err = (struct error){0};
    post_close_sandbox(post);
    plan_free(&post->outline.plan);
    return post_start_sandbox(post, post->control, SANDBOX_FOR_POOL, err);
}

static void wait_in_pool(struct post *post, const struct role *role)
{
    struct report report = {REPORT_WAITING};
    struct error err = {0};
    outline_of_role(&post->outline, role->name, role->pool.language);
    if (start_member(post, &report.note, &err) == 0) {
        cgroup_set_background(&post->prepared.sandbox.cgroup, false);
        report.pool_key = prepared_pool_key(&post->prepared);
        report.memory_held = cgroup_memory_held(&post->prepared.sandbox.cgroup);
        send_report(post, &report);
        if (sandbox_idle(&post->prepared.sandbox, post->control, clock_now() + MEMBER_LIFETIME, &err) > 0)
            return;
    }
    /* If an order crosses this, its job runs cold. */
    post_say_leaving(post, &err);
    post_close_sandbox(post);
}

void worker_main(const struct policy *policy, const char *state_path, int control, const struct role *pool_role)
{
    static struct post post;
    struct assignment assignment;
    post = (struct post){policy, .control = control};
    close_all_except((const int[]){0, 1, 2, control}, 4);
    setsid();
    reset_signals();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    prctl(PR_SET_NAME, "runtier-worker");
    if (engine_survey(&post.engine, state_path, &post.broken) == 0 &&
        engine_open(&post.engine, policy, &post.broken) == 0)
        post.broken.code = ERROR_NONE;
    if (pool_role)
        wait_in_pool(&post, pool_role);
    if (assignment_receive(&post, &assignment)) {
        if (assignment.order.call.operation == OPERATION_CREATE_SESSION) {
            hold_session(&post, &assignment);
        } else {
            carry_out_job(&post, &assignment);
            assignment_end(&post, &assignment);
        }
    }
    post_close_sandbox(&post);
    _exit(0);
}
