#include "server/monitor/sessions.h"

#include <stdlib.h>
#include <string.h>

#include "server/monitor/config.h"
#include "server/monitor/list.h"
#include "server/monitor/log.h"
#include "server/monitor/request_plan.h"
#include "server/monitor/workers.h"
#include "server/planning/describe.h"

enum { ENDED_REMEMBERED_MAX = 1000 };

static struct session *sessions; /* newest first */

static bool has_ended(const struct session *session)
{
    return session->ending.code != ERROR_NONE;
}

static struct session *look_up(const struct account *account, const char *id_or_name)
{
    for (struct session *session = sessions; session; session = session->next)
        if (session->account == account &&
            (strcmp(session->id, id_or_name) == 0 || (session->name[0] && strcmp(session->name, id_or_name) == 0)))
            return session;
    return NULL;
}

struct session *session_of(const struct queued_request *request)
{
    return request->entry.session ? OWNER_OF(request->entry.session, struct session, admission) : NULL;
}

int sessions_attach(struct queued_request *request, struct error *err)
{
    const char *target = request->command.message.target;
    struct session *session = look_up(request->account, target);
    if (!session)
        return fail(err, ERROR_NOT_FOUND, "you have no session \"%s\"; create one", target);
    if (has_ended(session)) {
        *err = session->ending;
        return -1;
    }
    request->entry.session = &session->admission;
    return 0;
}

static void end_session(struct session *session, const char *reason)
{
    if (has_ended(session))
        return;
    session->account->sessions--;
    error_set(&session->ending, ERROR_SESSION_ENDED, "the session has ended, and its files and variables are lost: %s",
              reason);
    log_event("info", "session_ended",
              KEYS("session", session->id, "caller", session->account->name, "message", reason));
    if (session->worker)
        worker_dismiss(session->worker);
    session->worker = NULL;
    admission_end_session(queue_admission(), &session->admission, &session->ending);
}

static void forget(struct session *session)
{
    LIST_REMOVE(sessions, session);
    buffer_free(&session->description);
    session_spec_free(&session->spec);
    free(session);
}

static void forget_old(void)
{
    size_t ended = 0;
    for (struct session *session = sessions, *next; session; session = next) {
        next = session->next;
        ended += has_ended(session);
        if (has_ended(session) && ended > ENDED_REMEMBERED_MAX)
            forget(session);
    }
}

static void update_description(struct session *session, const struct request_head *head)
{
    buffer_truncate(&session->description, 0);
    describe_session(&session->description, session->id, head);
}

static struct digest digest_of_head(const struct queued_request *request)
{
    return digest_of(request->packed_head.data, request->packed_head.length);
}

static void take_settings(struct session *session, const struct queued_request *creation,
                          const struct request_head *head)
{
    session->limits = creation->limits;
    session->admission.memory_limit = creation->entry.memory;
    session->creation = digest_of_head(creation);
    session_spec_free(&session->spec);
    session_spec_make(&session->spec, head);
    update_description(session, head);
}

static struct session *add_session(const struct queued_request *creation, const struct request_head *head)
{
    struct session *session = xcalloc(1, sizeof(*session));
    *session = (struct session){.next = sessions, .account = creation->account};
    memcpy(session->id, creation->command.id, sizeof(session->id));
    memcpy(session->role, creation->role, sizeof(session->role));
    snprintf(session->name, sizeof(session->name), "%s", head->session_name ? head->session_name : "");
    take_settings(session, creation, head);
    creation->account->sessions++;
    return sessions = session;
}

static bool asks_for(const struct session *session, const struct queued_request *creation,
                     const struct request_head *head)
{
    AUTO_BUFFER struct buffer wanted = {0};
    describe_session(&wanted, session->id, head);
    if (wanted.length == session->description.length &&
        memcmp(wanted.data, session->description.data, wanted.length) == 0)
        return true;
    /* The very request that created it still matches after a reload has changed what such a request would get. */
    return strcmp(creation->role, session->role) == 0 &&
           strcmp(digest_of_head(creation).hex, session->creation.hex) == 0;
}

static int plan_creation(const struct queued_request *creation, struct request_head *head, struct error *err)
{
    if (request_head_of_session(head, &creation->packed_head, err) < 0)
        return -1;
    return request_head_plan(head, config_engine(), config_policy(), err);
}

static int join_or_add(struct queued_request *creation, struct error *err)
{
    CLEANUP(request_head_free) struct request_head head;
    if (plan_creation(creation, &head, err) < 0)
        return -1;
    struct session *named = head.session_name ? look_up(creation->account, head.session_name) : NULL;
    if (named && !has_ended(named)) {
        if (!asks_for(named, creation, &head))
            return fail(err, ERROR_CONFLICT, "your session \"%s\" has other settings; end it, or choose another name",
                        named->name);
        /* If the first request for it leaves the queue, this one creates the session, under the same id. */
        memcpy(creation->command.id, named->id, sizeof(named->id));
        creation->entry.session = &named->admission;
        return 0;
    }
    if (creation->account->sessions >= config_policy()->server.sessions_per_caller)
        return fail(err, ERROR_BUSY,
                    "you have the maximum of %zu sessions; end one, or raise server.sessions.per_caller",
                    creation->account->sessions);
    creation->entry.session = &add_session(creation, &head)->admission;
    return 0;
}

void sessions_create(struct queued_request *request)
{
    struct error err;
    forget_old();
    request_plan(request);
    if (!request->entry.is_refusal && join_or_add(request, &err) < 0)
        queue_refuse(request, &err);
    else if (request->entry.session && request->entry.session->is_open)
        queue_answer(request, EVENT_SESSION, &session_of(request)->description);
    else
        queue_submit(request);
}

void sessions_delete(struct queued_request *request)
{
    struct session *session = look_up(request->account, request->command.message.target);
    if (!session) {
        queue_refuse(request, &(struct error){ERROR_NOT_FOUND, "you have no such session"});
        return;
    }
    end_session(session, "its caller ended it");
    forget(session);
    queue_confirm(request);
}

void sessions_get(struct queued_request *request)
{
    AUTO_BUFFER struct buffer payload = {0};
    const struct session *session = session_of(request);
    struct session_state state = session->state;
    if (!session->admission.is_open) {
        queue_refuse(request, &(struct error){ERROR_NOT_FOUND, "that session is still being created"});
        return;
    }
    state.expires_ms = state.created_ms + (int64_t)config_policy()->server.session_lifetime_ms;
    buffer_append(&payload, session->description.data, session->description.length);
    session_state_pack(&payload, &state);
    queue_answer(request, EVENT_SESSION_STATE, &payload);
}

void sessions_list(struct queued_request *request)
{
    AUTO_BUFFER struct buffer descriptions = {0};
    for (const struct session *session = sessions; session; session = session->next)
        if (session->account == request->account && session->admission.is_open && !has_ended(session))
            buffer_append(&descriptions, session->description.data, session->description.length);
    queue_answer(request, EVENT_SESSIONS, &descriptions);
}

static const struct queued_request *find_waiting_creation(const struct session *session)
{
    for (struct admission_entry *entry = queue_admission()->waiting; entry; entry = entry->next)
        if (entry->session == &session->admission && entry->creates_session)
            return REQUEST_OF(entry);
    return NULL;
}

void session_end_if_unwanted(struct session *session, const char *reason)
{
    if (!session->worker && !find_waiting_creation(session))
        end_session(session, reason);
}

static bool caller_may_use_role(const struct policy *policy, const struct session *session)
{
    const char *name = session->account->name;
    for (size_t i = 0; i < policy->server.caller_count; i++)
        if (strcmp(policy->server.callers[i].name, name) == 0)
            return names_contain(&policy->server.callers[i].roles, session->role);
    return strcmp(name, OPERATOR_NAME) == 0;
}

static int review(struct session *session, struct error *err)
{
    CLEANUP(request_head_free) struct request_head head = {0};
    if (!caller_may_use_role(config_policy(), session))
        return fail(err, ERROR_ROLE_DENIED, "role: its caller may not use %s", session->role);
    if (session_spec_review(&session->spec, config_engine(), config_policy(), &head, err) < 0)
        return -1;
    update_description(session, &head);
    return 0;
}

/* If there has been a reload, reviews the session, and sends the policy to its worker. */
static void apply_new_policy(struct session *session)
{
    struct error err;
    /* The review needs to know its runtime, which is chosen only as it opens. */
    if (!session->worker_has_old_policy || !session->admission.is_open)
        return;
    if (review(session, &err) < 0) {
        error_prefix(&err, err.code, "a new policy does not allow it");
        end_session(session, err.message);
    } else {
        session->worker_has_old_policy = false;
        if (worker_send_policy(session->worker) < 0)
            end_session(session, "its supervisor did not take a new policy");
    }
}

void session_take_report(struct session *session, const struct worker_report *report)
{
    if (!report->session_lives) {
        end_session(session, report->note.message);
        return;
    }
    if (!session->admission.is_open)
        session->state.created_ms = clock_epoch_ms();
    session->state.memory_bytes = report->memory_held;
    session->state.has_processes = report->has_processes;
    session->admission.is_open = true;
    session->spec.runtime = report->runtime;
    admission_set_memory_held(queue_admission(), &session->admission,
                              report->has_processes ? session->admission.memory_limit : report->memory_held);
    apply_new_policy(session);
}

/* A session whose creation is still in the queue has nothing yet, so it gets what the new policy gives. */
static void plan_again(struct session *session)
{
    CLEANUP(request_head_free) struct request_head head = {0};
    const struct queued_request *creation = find_waiting_creation(session);
    if (creation && !creation->entry.is_refusal && plan_creation(creation, &head, &(struct error){0}) == 0)
        take_settings(session, creation, &head);
}

void sessions_review(void)
{
    for (struct session *session = sessions; session; session = session->next) {
        if (session->worker) {
            session->worker_has_old_policy = true;
            apply_new_policy(session);
        } else if (!has_ended(session)) {
            plan_again(session);
        }
    }
}

void sessions_end_all(bool busy_ones_too, const char *reason)
{
    for (struct session *session = sessions; session; session = session->next)
        if (busy_ones_too || !(session->admission.running[CLASS_JOB] || session->admission.running[CLASS_BRIEF]))
            end_session(session, reason);
}

size_t sessions_count(void)
{
    size_t count = 0;
    for (const struct session *session = sessions; session; session = session->next)
        count += session->worker != NULL;
    return count;
}
