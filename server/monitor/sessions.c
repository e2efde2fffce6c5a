/* The table of sessions. One that has ended stays in it for a while, so that its caller learns why. */
#include <stdlib.h>
#include <string.h>

#include "server/monitor/monitor.h"
#include "server/planning/describe.h"

enum { ENDED_REMEMBERED_MAX = 1000 };

static struct session *look_up(const struct monitor *monitor, const struct account *account, const char *id_or_name)
{
    for (struct session *session = monitor->sessions; session; session = session->next)
        if (session->account == account &&
            (strcmp(session->id, id_or_name) == 0 || (session->name[0] && strcmp(session->name, id_or_name) == 0)))
            return session;
    return NULL;
}

struct session *session_find(struct monitor *monitor, const struct queued_request *request, struct error *err)
{
    struct session *session = look_up(monitor, request->account, request->command.message.target);
    if (!session)
        error_set(err, ERROR_NOT_FOUND, "you have no session \"%s\"; create one", request->command.message.target);
    else if (session->ended)
        *err = session->ending;
    return session && !session->ended ? session : NULL;
}

static void describe(struct session *session, const struct request_head *head)
{
    buffer_truncate(&session->description, 0);
    describe_session(&session->description, session->id, head);
}

static void set_terms(struct session *session, const struct queued_request *creation, const struct request_head *head)
{
    session->limits = creation->limits;
    session->memory = creation->memory;
    session->request = digest_of(creation->packed_head.data, creation->packed_head.length);
    session_spec_free(&session->spec);
    session_spec_make(&session->spec, head);
    describe(session, head);
}

static struct session *add_session(struct monitor *monitor, const struct queued_request *request,
                                   const struct request_head *head)
{
    struct session *session = xcalloc(1, sizeof(*session));
    *session = (struct session){monitor->sessions, .account = request->account};
    memcpy(session->id, request->command.id, sizeof(session->id));
    memcpy(session->role, request->role, sizeof(session->role));
    snprintf(session->name, sizeof(session->name), "%s", head->session_name ? head->session_name : "");
    set_terms(session, request, head);
    request->account->sessions++;
    return monitor->sessions = session;
}

/* The request that created a session still gives it after a reload has changed what such a request would get. */
static bool asks_for(const struct session *session, const struct queued_request *request,
                     const struct request_head *head)
{
    AUTO_BUFFER struct buffer wanted = {0};
    describe_session(&wanted, session->id, head);
    return (wanted.length == session->description.length &&
            memcmp(wanted.data, session->description.data, wanted.length) == 0) ||
           (strcmp(request->role, session->role) == 0 &&
            strcmp(digest_of(request->packed_head.data, request->packed_head.length).hex, session->request.hex) == 0);
}

static int place(struct monitor *monitor, struct queued_request *request, struct error *err)
{
    CLEANUP(request_head_free) struct request_head head;
    if (request_head_of_session(&head, &request->packed_head, err) < 0 ||
        request_head_plan(&head, &monitor->engine, monitor->policy, err) < 0)
        return -1;
    struct session *named = head.session_name ? look_up(monitor, request->account, head.session_name) : NULL;
    if (named && !named->ended) {
        if (!asks_for(named, request, &head))
            return fail(err, ERROR_CONFLICT, "your session \"%s\" has other settings; end it, or choose another name",
                        named->name);
        /* It is this request that creates the session if the first one leaves the queue. */
        memcpy(request->command.id, named->id, sizeof(named->id));
        request->session = named;
        return 0;
    }
    if (request->account->sessions >= monitor->policy->server.sessions_per_caller)
        return fail(err, ERROR_BUSY,
                    "you have the maximum of %zu sessions; end one, or raise server.sessions.per_caller",
                    request->account->sessions);
    request->session = add_session(monitor, request, &head);
    return 0;
}

void sessions_create(struct monitor *monitor, struct queued_request *request)
{
    struct error err;
    sessions_forget_old(monitor);
    queue_route(monitor, request, &(struct digest){0});
    if (request->command.refusal.code == ERROR_NONE && place(monitor, request, &err) < 0)
        queue_refuse(monitor, request, &err);
    else if (request->session && request->session->is_open)
        queue_answer(monitor, request, EVENT_SESSION, &request->session->description);
    else
        queue_submit(monitor, request);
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
        if (worker->request)
            worker->request->session = NULL;
        worker->session = NULL;
        session->worker = NULL;
    }
    for (struct queued_request *request = monitor->queue; request;) {
        bool its_own = request->session == session;
        if (its_own)
            queue_refuse(monitor, request, &session->ending);
        request = its_own ? monitor->queue : request->next;
    }
}

static void forget(struct monitor *monitor, struct session *session)
{
    LIST_REMOVE(monitor->sessions, session);
    buffer_free(&session->description);
    session_spec_free(&session->spec);
    free(session);
}

void sessions_delete(struct monitor *monitor, struct queued_request *request)
{
    struct session *session = look_up(monitor, request->account, request->command.message.target);
    if (!session) {
        queue_refuse(monitor, request, &(struct error){ERROR_NOT_FOUND, "you have no such session"});
        return;
    }
    session_end(monitor, session, "its caller ended it");
    forget(monitor, session);
    queue_confirm(monitor, request);
}

void sessions_list(struct monitor *monitor, struct queued_request *request)
{
    AUTO_BUFFER struct buffer body = {0};
    for (const struct session *session = monitor->sessions; session; session = session->next)
        if (session->account == request->account && session->is_open && !session->ended)
            buffer_append(&body, session->description.data, session->description.length);
    queue_answer(monitor, request, EVENT_SESSIONS, &body);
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
    CLEANUP(request_head_free) struct request_head head = {0};
    if (!may_still_use(monitor->policy, session))
        return fail(err, ERROR_ROLE_DENIED, "role: its caller may not use %s", session->role);
    if (session_spec_review(&session->spec, &monitor->engine, monitor->policy, &head, err) < 0)
        return -1;
    describe(session, &head);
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
    CLEANUP(request_head_free) struct request_head head = {0};
    struct error ignored;
    const struct queued_request *request = monitor->queue;
    while (request && (request->session != session || request->command.message.operation != API_CREATE_SESSION))
        request = request->next;
    if (request && request->command.refusal.code == ERROR_NONE &&
        request_head_of_session(&head, &request->packed_head, &ignored) == 0 &&
        request_head_plan(&head, &monitor->engine, monitor->policy, &ignored) == 0)
        set_terms(session, request, &head);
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
