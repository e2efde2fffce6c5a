/* The table of sessions. One that has ended stays in it for a while, so that its caller learns why. */
#include <stdlib.h>
#include <string.h>

#include "cmd/serve/head.h"
#include "cmd/serve/monitor.h"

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

static struct session *add_session(struct monitor *monitor, const struct task *task, const struct outline *outline)
{
    struct session *session = xcalloc(1, sizeof(*session));
    *session = (struct session){monitor->sessions, .account = task->account, .memory = task->memory,
                                .rules = role_fingerprint(monitor->policy, task->role)};
    memcpy(session->id, task->order.id, sizeof(session->id));
    memcpy(session->role, task->role, sizeof(session->role));
    snprintf(session->name, sizeof(session->name), "%s", outline->session_name ? outline->session_name : "");
    describe_session(&session->description, session->id, outline);
    task->account->sessions++;
    return monitor->sessions = session;
}

static int place(struct monitor *monitor, struct task *task, struct error *err)
{
    CLEANUP(outline_free) struct outline outline;
    AUTO_BUFFER struct buffer wanted = {0};
    if (outline_of_session(&outline, &task->head, err) < 0 ||
        outline_plan(&outline, &monitor->engine, monitor->policy, err) < 0)
        return -1;
    struct session *named = outline.session_name ? look_up(monitor, task->account, outline.session_name) : NULL;
    if (named && !named->ended) {
        describe_session(&wanted, named->id, &outline);
        if (strcmp(buffer_text(&wanted), buffer_text(&named->description)) != 0)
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

void sessions_review(struct monitor *monitor)
{
    for (struct session *session = monitor->sessions; session; session = session->next)
        if (!session->ended && (!may_still_use(monitor->policy, session) ||
                                strcmp(role_fingerprint(monitor->policy, session->role).hex, session->rules.hex) != 0))
            session_end(monitor, session, "a new policy changed its role");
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
