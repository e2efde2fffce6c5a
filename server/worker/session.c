#include "server/worker/session.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "server/planning/describe.h"
#include "server/planning/session_job.h"
#include "server/protocol/events.h"
#include "server/worker/port_tally.h"
#include "server/worker/processes.h"

enum { CONTROL };

/* A policy that came after the session's creation, and the session's head under it. */
struct reloaded_policy {
    struct policy policy;
    struct request_head head;
    size_t users; /* the session while it is in force, and each job that was planned under it */
};

struct held_session {
    struct operation commands;
    struct worker_state *worker;
    char id[RANDOM_ID_LENGTH + 1];
    struct session_spec spec;
    struct reloaded_policy *reloaded; /* NULL until a reload */
    struct active_request *requests;
    int64_t created, last_used;
    bool is_dismissed;
    bool reported_processes; /* what the monitor was last told */
    struct error ending;     /* why it has ended; ERROR_NONE while it lives, and if the monitor ends it */
};

static bool has_ended(const struct held_session *session)
{
    return session->ending.code != ERROR_NONE;
}

static const struct error too_old = {ERROR_SESSION_ENDED, "it reached server.sessions.lifetime"};

static int fail_as_ended(const struct error *why, struct error *err)
{
    return fail(err, ERROR_SESSION_ENDED, "the session has ended, and its files and variables are lost: %s",
                why->message);
}

static int64_t end_of_lifetime(const struct held_session *session)
{
    return session->created + (int64_t)session->worker->policy->server.session_lifetime_ms * MILLISECOND;
}

/* A job that a request waits for is counted through that request. */
static bool has_processes(const struct held_session *session)
{
    return session->worker->prepared.supervisor.has_background || processes_are_running();
}

int session_plan_job(const struct worker_state *worker, struct request *request, struct plan *plan,
                     struct reloaded_policy **policy, struct error *err)
{
    const struct held_session *session = worker->session;
    *policy = session->reloaded;
    if (*policy)
        (*policy)->users++;
    const struct request_head *head = *policy ? &(*policy)->head : &worker->head;
    return session_job_plan(&session->spec, head, &worker->engine, request, plan, err);
}

void session_release_policy(struct reloaded_policy *policy)
{
    if (!policy || --policy->users > 0)
        return;
    request_head_free(&policy->head);
    policy_free(&policy->policy);
    free(policy);
}

const struct role *session_role(const struct worker_state *worker)
{
    const struct reloaded_policy *reloaded = worker->session->reloaded;
    return (reloaded ? &reloaded->head : &worker->head)->plan.sandbox.role;
}

static void describe_state(struct held_session *session, struct worker_report *report)
{
    report->session_lives = !has_ended(session);
    report->has_processes = has_processes(session);
    report->runtime = session->spec.runtime;
    report->memory_held = sandbox_memory_held(&session->worker->prepared.supervisor.sandbox) + processes_output_bytes();
}

static void check_sandbox(struct held_session *session)
{
    struct supervisor *supervisor = &session->worker->prepared.supervisor;
    if (!has_ended(session) && supervisor_ran_out_of_memory(supervisor))
        error_set(&session->ending, ERROR_SESSION_ENDED, "it ran out of memory");
    if (!has_ended(session) && supervisor_has_failed(supervisor))
        error_set(&session->ending, ERROR_SESSION_ENDED, "its sandbox failed");
}

bool session_has_ended(struct worker_state *worker)
{
    struct held_session *session = worker->session;
    if (has_ended(session) || session->is_dismissed)
        return true;
    check_sandbox(session);
    if (has_ended(session))
        worker_report_leaving(worker, &session->ending);
    return has_ended(session);
}

int session_check(struct active_request *request, struct error *err)
{
    struct held_session *session = request->worker->session;
    check_sandbox(session);
    describe_state(session, &request->report);
    request->has_session_state = true;
    if (!has_ended(session))
        return 0;
    request->report.note = session->ending;
    return fail_as_ended(&session->ending, err);
}

void session_update_report(struct active_request *request)
{
    struct held_session *session = request->worker->session;
    if (!request->has_session_state)
        session_check(request, &(struct error){0});
    /* A transfer may have been checked a while ago. */
    session->reported_processes = request->report.has_processes = has_processes(session);
}

static int open_session(struct held_session *session, struct active_request *creation, struct error *err)
{
    struct worker_state *worker = creation->worker;
    if (creation->command.refusal.code != ERROR_NONE) {
        *err = creation->command.refusal;
        return -1;
    }
    if (request_head_of_session(&worker->head, &creation->packed_head, err) < 0 ||
        worker_start_session(worker, creation->cancel_fd, err) < 0 ||
        supervisor_drop_privilege(&worker->prepared.supervisor, err) < 0)
        return -1;
    const struct runtime_class *class = worker->prepared.supervisor.sandbox.class;
    session_spec_make(&session->spec, &worker->head);
    session->spec.runtime = runtime_digest(class);
    session->worker = worker;
    session->created = session->last_used = clock_now();
    memcpy(session->id, creation->command.id, sizeof(session->id));
    worker->engine.audit.session = session->id;
    struct plan in_image = image_apply(&worker->prepared.arena, &worker->prepared.image, &worker->head.plan);
    return audit_session_start(active_request_audit(creation), &in_image, class, worker->prepared.image.digest.hex,
                               err);
}

static void refuse_creation(struct active_request *creation, const struct error *err)
{
    CLEANUP(result_free) struct result result = {0};
    memcpy(result.id, creation->command.id, sizeof(result.id));
    result_fail(&result, err);
    active_request_refuse(creation, err);
    if (creation->worker->engine_failure.code == ERROR_NONE)
        audit_refusal(active_request_audit(creation), creation->worker->policy, NULL, &result, &(struct error){0});
}

static void confirm_creation(struct active_request *creation)
{
    AUTO_BUFFER struct buffer description = {0};
    describe_session(&description, creation->command.id, &creation->worker->head);
    const struct outgoing_event event = {.kind = EVENT_SESSION,
                                         .payload = {.data = description.data, .length = description.length}};
    /* The report goes first, so that the monitor knows the session before its client can ask for it. */
    active_request_report(creation, -1);
    event_send(creation->fds[COMMAND_FD_REPLY], &event);
}

void start_session(struct active_request *creation)
{
    static struct held_session session;
    struct error err;
    if (open_session(&session, creation, &err) < 0) {
        refuse_creation(creation, &err);
    } else {
        creation->worker->session = &session;
        confirm_creation(creation);
    }
    active_request_end(creation);
}

void session_end_request(struct active_request *request)
{
    struct held_session *session = request->worker->session;
    struct active_request **link = &session->requests;
    while (*link != request)
        link = &(*link)->next;
    *link = request->next;
    active_request_end(request);
    session->last_used = clock_now();
    /* There may be hundreds of idle sessions, so each gives back the memory that its last request took. */
    if (!session->requests)
        malloc_trim(0);
}

static void take_request(struct held_session *session, struct active_request *request)
{
    const struct worker_command *command = &request->command;
    struct error err;
    request->next = session->requests;
    session->requests = request;
    if (has_ended(session) || clock_now() >= end_of_lifetime(session)) {
        (void)fail_as_ended(has_ended(session) ? &session->ending : &too_old, &err);
        active_request_refuse(request, &err);
        session_end_request(request);
    } else if (command->refusal.code != ERROR_NONE &&
               operation_needs(command->message.operation)->body != BODY_DOCUMENT) {
        /* The handler of a job or a process gets its refusal too, since that is audited. */
        active_request_refuse(request, &command->refusal);
        session_end_request(request);
    } else {
        active_request_start(request);
    }
}

/* With `id` NULL, all of them. */
static void cancel_requests(struct held_session *session, const char *id)
{
    for (struct active_request *request = session->requests; request; request = request->next)
        if (!id || strcmp(request->command.id, id) == 0)
            request->is_cancelled = true;
    loop_repeat(session->commands.loop);
}

/* For an end that no request's report tells the monitor of. */
static void end_by_itself(struct held_session *session, const struct error *why)
{
    session->ending = *why;
    worker_report_leaving(session->worker, why);
}

static void end_for_policy(struct held_session *session, const struct error *cause)
{
    struct error why;
    error_set(&why, ERROR_SESSION_ENDED, "it could not go on under a new policy: %.900s", cause->message);
    end_by_itself(session, &why);
}

/* The monitor has checked the session against this policy. The first policy is never freed: the sandbox borrows it. */
static void take_policy(struct held_session *session, int text, const char *path)
{
    struct worker_state *worker = session->worker;
    struct reloaded_policy *next = xcalloc(1, sizeof(*next));
    struct error cause;
    next->users = 1;
    if (shared_policy_read(&next->policy, text, path, &cause) < 0 ||
        session_spec_review(&session->spec, &worker->engine, &next->policy, &next->head, &cause) < 0) {
        session_release_policy(next);
        end_for_policy(session, &cause);
        return;
    }
    prepared_change_policy(&worker->prepared, &next->policy);
    worker->policy = &next->policy;
    worker->engine.audit.settings = next->policy.audit;
    session_release_policy(session->reloaded);
    session->reloaded = next;
    /* Connections to ports check their role again. */
    loop_repeat(session->commands.loop);
    /* A job brings the broker's rules up to date as it starts, but these processes may never see another job. */
    if (has_processes(session) && prepared_renew(&worker->prepared, &next->head.plan, &cause) < 0)
        end_for_policy(session, &cause);
}

static void take_command(struct held_session *session)
{
    struct active_request *received = active_request_receive(session->worker);
    if (!received) {
        session->is_dismissed = true;
        cancel_requests(session, NULL);
        processes_cancel_all();
        return;
    }
    if (received->command.kind == COMMAND_REQUEST) {
        take_request(session, received);
        return;
    }
    if (received->command.kind == COMMAND_CANCEL)
        cancel_requests(session, received->command.id);
    else if (!has_ended(session))
        take_policy(session, received->fds[0], buffer_text(&received->packed_head));
    active_request_end(received);
}

static bool has_brief_request(const struct held_session *session)
{
    for (const struct active_request *request = session->requests; request; request = request->next)
        if (!operation_needs(request->command.message.operation)->long_lived)
            return true;
    return false;
}

static void report_processes(struct held_session *session)
{
    struct worker_report report = {.kind = REPORT_SESSION};
    describe_state(session, &report);
    worker_send_report(session->worker, &report, -1);
    session->reported_processes = report.has_processes;
    session->last_used = clock_now();
}

/* A job or a transfer that is running at the end of the lifetime may finish, and it reports a sandbox that fails. */
static void check_deadlines(struct held_session *session)
{
    static const struct error unused = {ERROR_SESSION_ENDED, "it was idle for server.sessions.idle_timeout"};
    const struct supervisor *supervisor = &session->worker->prepared.supervisor;
    if (session->reported_processes != has_processes(session))
        report_processes(session);
    int64_t idles_until = session->last_used + (int64_t)session->worker->policy->server.session_idle_ms * MILLISECOND;
    if (session->requests || has_processes(session))
        idles_until = NEVER;
    if (supervisor_has_failed(supervisor))
        end_by_itself(session, &supervisor->failure);
    else if (clock_now() >= end_of_lifetime(session))
        end_by_itself(session, &too_old);
    else if (clock_now() >= idles_until)
        end_by_itself(session, &unused);
    else
        operation_wake_at(&session->commands, MIN(end_of_lifetime(session), idles_until));
}

static void advance_commands(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct held_session *session = OWNER_OF(operation, struct held_session, commands);
    if (ready[CONTROL])
        take_command(session);
    if (session->is_dismissed) {
        if (!session->requests && !processes_are_running())
            operation_finish(operation);
        return;
    }
    if (!has_ended(session) && !has_brief_request(session))
        check_deadlines(session);
    operation_watch(operation, CONTROL, session->worker->control, POLLIN);
}

void session_serve(struct worker_state *worker)
{
    struct held_session *session = worker->session;
    struct supervisor *supervisor = &worker->prepared.supervisor;
    session->commands.advance = advance_commands;
    operation_start(&session->commands, &supervisor->loop);
    supervisor_run(supervisor, &session->commands);
    port_tally_write(worker);
    background_record(&worker->prepared.background);
    audit_session_end(&worker->engine.audit,
                      has_ended(session) ? session->ending.message : "it was ended by its caller or the server",
                      &(struct error){0});
}
