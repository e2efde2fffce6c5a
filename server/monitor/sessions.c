/* The table of sessions. One that has ended stays in it for a while, so that its caller learns why. */
#include <stdlib.h>
#include <string.h>

#include "server/monitor/monitor.h"
#include "server/protocol/head.h"

enum { ENDED_REMEMBERED_MAX = 1000 };

static struct session *look_up(const struct monitor *monitor, const struct account *account, const char *id_or_name)
{
    for (struct session *session = monitor->sessions; session; session = session->next)
        if (session->account == account &&
            (strcmp(session->id, id_or_name) == 0 || (session->name[0] && strcmp(session->name, id_or_name) == 0)))
            return session;
    return NULL;
}

struct session *session_find(struct monitor *monitor, const struct task *task, struct error *err)
{
    struct session *session = look_up(monitor, task->account, task->order.call.target);
    if (!session)
        error_set(err, ERROR_NOT_FOUND, "you have no session \"%s\"; create one", task->order.call.target);
    else if (session->ended)
        *err = session->ending;
    return session && !session->ended ? session : NULL;
}

static void describe(struct session *session, const struct outline *outline)
{
    buffer_truncate(&session->description, 0);
    describe_session(&session->description, session->id, outline);
}

static void set_terms(struct session *session, const struct task *creation, const struct outline *outline)
{
    session->limits = creation->limits;
    session->memory = creation->memory;
    session->request = digest_of(creation->head.data, creation->head.length);
    grant_free(&session->grant);
    grant_make(&session->grant, outline);
    describe(session, outline);
}

static struct session *add_session(struct monitor *monitor, const struct task *task, const struct outline *outline)
{
    struct session *session = xcalloc(1, sizeof(*session));
    *session = (struct session){monitor->sessions, .account = task->account};
    memcpy(session->id, task->order.id, sizeof(session->id));
    memcpy(session->role, task->role, sizeof(session->role));
    snprintf(session->name, sizeof(session->name), "%s", outline->session_name ? outline->session_name : "");
    set_terms(session, task, outline);
    task->account->sessions++;
    return monitor->sessions = session;
}

/* The request that created a session still gives it after a reload has changed what such a request would get. */
static bool asks_for(const struct session *session, const struct task *task, const struct outline *outline)
{
    AUTO_BUFFER struct buffer wanted = {0};
    describe_session(&wanted, session->id, outline);
    return strcmp(buffer_text(&wanted), buffer_text(&session->description)) == 0 ||
           (strcmp(task->role, session->role) == 0 &&
            strcmp(digest_of(task->head.data, task->head.length).hex, session->request.hex) == 0);
}

static int place(struct monitor *monitor, struct task *task, struct error *err)
{
    CLEANUP(outline_free) struct outline outline;
    if (outline_of_session(&outline, &task->head, err) < 0 ||
        outline_plan(&outline, &monitor->engine, monitor->policy, err) < 0)
        return -1;
    struct session *named = outline.session_name ? look_up(monitor, task->account, outline.session_name) : NULL;
    if (named && !named->ended) {
        if (!asks_for(named, task, &outline))
            return fail(err, ERROR_CONFLICT, "your session \"%s\" has other settings; end it, or choose another name",
                        named->name);
        /* It is this request that creates the session if the first one leaves the queue. */
        memcpy(task->order.id, named->id, sizeof(named->id));
        task->session = named;
        return 0;
    }
    if (task->account->sessions >= monitor->policy->server.sessions_per_caller)
        return fail(err, ERROR_BUSY,
                    "you have the maximum of %zu sessions; end one, or raise server.sessions.per_caller",
                    task->account->sessions);
    task->session = add_session(monitor, task, &outline);
    return 0;
}

void session_create(struct monitor *monitor, struct task *task)
{
    struct error err;
    sessions_forget_old(monitor);
    task_route(monitor, task, &(struct digest){0});
    if (task->order.refusal.code == ERROR_NONE && place(monitor, task, &err) < 0)
        task_refuse(monitor, task, &err);
    else if (task->session && task->session->is_open)
        task_answer(monitor, task, CONTENT_JSON, &task->session->description);
    else
        task_submit(monitor, task);
}

void session_end(struct monitor *monitor, struct session *session, const char *reason)
{
    if (session->ended)
        return;
    session->ended = clock_now();
    session->account->sessions--;
    error_set(&session->ending, ERROR_SESSION_ENDED, "the session has ended, and its files and variables are lost: %s",
              reason);
    log_event("info", "session_ended",
              KEYS("session", session->id, "caller", session->account->name, "message", reason));
    struct worker *worker = session->worker;
    if (worker) {
        worker_dismiss(worker);
        if (worker->task)
            worker->task->session = NULL;
        worker->session = NULL;
        session->worker = NULL;
    }
    for (struct task *task = monitor->queue; task;) {
        bool its_own = task->session == session;
        if (its_own)
            task_refuse(monitor, task, &session->ending);
        task = its_own ? monitor->queue : task->next;
    }
}

static void forget(struct monitor *monitor, struct session *session)
{
    LIST_REMOVE(monitor->sessions, session);
    buffer_free(&session->description);
    grant_free(&session->grant);
    free(session);
}

void session_delete(struct monitor *monitor, struct task *task)
{
    static char ok[] = "{\"ok\":true}\n";
    struct session *session = look_up(monitor, task->account, task->order.call.target);
    if (!session) {
        task_refuse(monitor, task, &(struct error){ERROR_NOT_FOUND, "you have no such session"});
        return;
    }
    session_end(monitor, session, "its caller ended it");
    forget(monitor, session);
    task_answer(monitor, task, CONTENT_JSON, &(struct buffer){ok, strlen(ok)});
}

void sessions_list(struct monitor *monitor, struct task *task)
{
    AUTO_BUFFER struct buffer body = {0};
    const char *separator = "";
    buffer_add(&body, "{\"sessions\":[");
    for (const struct session *session = monitor->sessions; session; session = session->next) {
        if (session->account == task->account && session->is_open && !session->ended) {
            buffer_format(&body, "%s%s", separator, session->description.data);
            separator = ",";
        }
    }
    buffer_add(&body, "]}\n");
    task_answer(monitor, task, CONTENT_JSON, &body);
}

static bool may_still_use(const struct policy *policy, const struct session *session)
{
    const char *name = session->account->name;
    for (size_t i = 0; i < policy->server.caller_count; i++)
        if (strcmp(policy->server.callers[i].name, name) == 0)
            return names_contain(&policy->server.callers[i].roles, session->role);
    return strcmp(name, OPERATOR_NAME) == 0;
}

static int review(struct monitor *monitor, struct session *session, struct error *err)
{
    CLEANUP(outline_free) struct outline outline = {0};
    if (!may_still_use(monitor->policy, session))
        return fail(err, ERROR_ROLE_DENIED, "role: its caller may not use %s", session->role);
    if (grant_review(&session->grant, &monitor->engine, monitor->policy, &outline, err) < 0)
        return -1;
    describe(session, &outline);
    return 0;
}

void session_catch_up(struct monitor *monitor, struct session *session)
{
    struct error err;
    /* Which runtime it is on is known only once it is open. */
    if (!session->has_old_policy || !session->is_open)
        return;
    if (review(monitor, session, &err) < 0) {
        error_prefix(&err, err.code, "a new policy does not allow it");
        session_end(monitor, session, err.message);
    } else if (session->worker->state == WORKER_WAITING) {
        session->has_old_policy = false;
        if (worker_send_policy(monitor, session->worker) < 0)
            session_end(monitor, session, "its supervisor did not take a new policy");
    }
}

/* A session whose creation is still in the queue has nothing yet, and gets what the new policy gives. */
static void plan_again(struct monitor *monitor, struct session *session)
{
    CLEANUP(outline_free) struct outline outline = {0};
    struct error ignored;
    const struct task *task = monitor->queue;
    while (task && (task->session != session || task->order.call.operation != OPERATION_CREATE_SESSION))
        task = task->next;
    if (task && task->order.refusal.code == ERROR_NONE && outline_of_session(&outline, &task->head, &ignored) == 0 &&
        outline_plan(&outline, &monitor->engine, monitor->policy, &ignored) == 0)
        set_terms(session, task, &outline);
}

void sessions_review(struct monitor *monitor)
{
    for (struct session *session = monitor->sessions; session; session = session->next) {
        if (session->worker) {
            session->has_old_policy = true;
            session_catch_up(monitor, session);
        } else if (!session->ended) {
            plan_again(monitor, session);
        }
    }
}

void sessions_forget_old(struct monitor *monitor)
{
    size_t ended = 0;
    for (struct session *session = monitor->sessions, *next; session; session = next) {
        next = session->next;
        if (session->ended && ++ended > ENDED_REMEMBERED_MAX)
            forget(monitor, session);
    }
}
