/* A worker that holds a session: one sandbox, and its jobs and transfers in turn. */
#include <malloc.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/audit/events.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "server/planning/describe.h"
#include "server/protocol/events.h"
#include "server/worker/worker.h"

static int deny(const char *field, enum error_code code, struct error *err)
{
    return fail(err, code, "%s: a session fixes this when it is created; leave it out, or create another session",
                field);
}

static int inherit_limits(const struct plan *session, struct request *request, struct error *err)
{
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        uint64_t *wanted = &request->limits.value[key];
        AUTO_FREE char *field = xformat("limits.%s", limit_name(key));
        if (*wanted && *wanted != session->sandbox.limits.value[key] && key != LIMIT_TIMEOUT && key != LIMIT_OUTPUT)
            return deny(field, ERROR_LIMIT_DENIED, err);
        *wanted = *wanted ? *wanted : session->sandbox.limits.value[key];
    }
    return 0;
}

int session_plan_job(const struct worker_state *worker, struct request *request, struct plan *plan, struct error *err)
{
    const struct request_head *terms = worker->revision ? &worker->revision->head : &worker->head;
    const struct plan *session = &terms->plan;
    long rank =
        request->tier ? names_find(&worker->policy->tier_names, request->tier) : (long)session->sandbox.tier->rank;
    if (request->role && strcmp(request->role, session->sandbox.role->name) != 0)
        return deny("role", ERROR_ROLE_DENIED, err);
    if (rank > (long)session->sandbox.tier->rank || rank < (long)session->sandbox.role->tier->rank)
        return deny("tier", ERROR_TIER_DENIED, err);
    if (request->image && strcmp(request->image, session->sandbox.image) != 0)
        return deny("image", ERROR_IMAGE_DENIED, err);
    if (inherit_limits(session, request, err) < 0)
        return -1;
    bool names_network = request->has_network, names_secrets = request->has_secrets;
    request->role = session->sandbox.role->name;
    request->tier = session->sandbox.tier->name;
    request->image = terms->request.image;
    request->network = names_network ? request->network : session->sandbox.network;
    request->secrets = names_secrets ? request->secrets : session->sandbox.secrets;
    request->has_network = request->has_secrets = request->in_session = true;
    if (session_spec_plan(&worker->spec, &worker->engine, plan, worker->policy, request, err) < 0)
        return -1;
    plan->sandbox.role = session->sandbox.role;
    struct pool_key has = pool_key_of(session), needs = pool_key_of(plan);
    if (pool_key_serves(&has, &needs))
        return 0;
    if (plan->sandbox.tier == session->sandbox.tier && (names_network || names_secrets))
        return deny(names_network ? "network" : "secrets", names_network ? ERROR_NETWORK_DENIED : ERROR_SECRET_DENIED,
                    err);
    return fail(err, ERROR_TIER_DENIED, "tier: %s gives this job more isolation than the session has; create one on %s",
                plan->tier_rule, plan->sandbox.tier->name);
}

void session_report_state(struct worker_state *worker, struct worker_report *report)
{
    struct sandbox *sandbox = &worker->prepared.supervisor.sandbox;
    bool ran_out = supervisor_ran_out_of_memory(&worker->prepared.supervisor);
    report->session_lives = !supervisor_has_failed(&worker->prepared.supervisor) && !ran_out;
    report->runtime = worker->spec.runtime;
    report->memory_held = sandbox_memory_held(sandbox);
    if (!report->session_lives)
        error_set(&report->note, ERROR_SESSION_ENDED, ran_out ? "it ran out of memory" : "its sandbox failed");
}

static int open_session(struct worker_state *worker, const struct active_request *creation, struct error *err)
{
    if (creation->command.refusal.code != ERROR_NONE) {
        *err = creation->command.refusal;
        return -1;
    }
    struct sandbox *sandbox = &worker->prepared.supervisor.sandbox;
    if (request_head_of_session(&worker->head, &creation->packed_head, err) < 0 ||
        worker_start_sandbox(worker, creation->cancel, SANDBOX_FOR_SESSION, err) < 0)
        return -1;
    session_spec_make(&worker->spec, &worker->head);
    worker->spec.runtime = runtime_digest(sandbox->class);
    memcpy(worker->session, creation->command.id, sizeof(worker->session));
    worker->engine.audit.session = worker->session;
    return audit_session_start(&worker->engine.audit, &worker->head.plan, sandbox->class,
                               worker->prepared.image.digest.hex, err);
}

static void answer_creation(struct worker_state *worker, struct active_request *creation)
{
    AUTO_BUFFER struct buffer description = {0};
    struct error err;
    if (open_session(worker, creation, &err) < 0) {
        CLEANUP(result_free) struct result result = {0};
        memcpy(result.id, creation->command.id, sizeof(result.id));
        result_fail(&result, &err);
        active_request_refuse(creation, &err);
        if (worker->broken.code == ERROR_NONE)
            audit_refusal(&worker->engine.audit, worker->policy, NULL, &result, &err);
        return;
    }
    describe_session(&description, worker->session, &worker->head);
    session_report_state(worker, &creation->report);
    active_request_report(worker, creation, -1);
    event_send(creation->fds[COMMAND_FD_REPLY],
               &(struct outgoing_event){.kind = EVENT_SESSION,
                                        .payload = {.data = description.data, .length = description.length}});
}

/* False if the session is over. */
static bool carry_out(struct worker_state *worker, struct active_request *active, bool is_over, struct error *ending)
{
    bool is_job = operation_needs(active->command.message.operation)->is_job;
    if (is_over) {
        struct error gone;
        error_set(&gone, ERROR_SESSION_ENDED, "the session has ended, and its files and variables are lost: %s",
                  ending->message);
        active_request_refuse(active, &gone);
    } else if (!is_job && active->command.refusal.code != ERROR_NONE) {
        active_request_refuse(active, &active->command.refusal);
        session_report_state(worker, &active->report);
    } else {
        active_request_start(worker, active);
    }
    active_request_end(worker, active);
    malloc_trim(0);
    if (!is_over && !active->report.session_lives)
        *ending = active->report.note;
    return active->report.session_lives;
}

static void free_revision(struct revision *revision)
{
    if (revision) {
        request_head_free(&revision->head);
        policy_free(&revision->policy);
    }
    free(revision);
}

/* The monitor has checked the session against this policy already. The first policy stays, as the sandbox borrows it.
 */
static int take_policy(struct worker_state *worker, struct active_request *news, struct error *err)
{
    struct error cause;
    struct revision *next = xcalloc(1, sizeof(*next));
    if (shared_policy_read(&next->policy, news->fds[0], buffer_text(&news->packed_head), &cause) < 0 ||
        session_spec_review(&worker->spec, &worker->engine, &next->policy, &next->head, &cause) < 0) {
        free_revision(next);
        return fail(err, ERROR_SESSION_ENDED, "it could not go on under a new policy: %.900s", cause.message);
    }
    prepared_change_policy(&worker->prepared, &next->policy);
    worker->policy = &next->policy;
    worker->engine.audit.settings = next->policy.audit;
    free_revision(worker->revision);
    worker->revision = next;
    return 0;
}

/* Returns once there is an order. It fails if the session ends first. */
static int await_command(struct worker_state *worker, int64_t created, int64_t last_used, struct error *ending)
{
    const struct server_settings *settings = &worker->policy->server;
    int64_t last_moment = created + (int64_t)settings->session_lifetime_ms * MILLISECOND;
    int64_t idle_until = last_used + (int64_t)settings->session_idle_ms * MILLISECOND;
    int woken = clock_now() >= last_moment ? 0
                                           : supervisor_idle(&worker->prepared.supervisor, worker->control,
                                                             MIN(idle_until, last_moment), ending);
    if (woken == 0)
        return fail(ending, ERROR_SESSION_ENDED,
                    clock_now() < last_moment ? "it was idle for server.sessions.idle_timeout"
                                              : "it reached server.sessions.lifetime");
    return woken < 0 ? -1 : 0;
}

void start_session(struct worker_state *worker, struct active_request *creation)
{
    struct error ending = {0};
    answer_creation(worker, creation);
    active_request_end(worker, creation);
    if (!creation->report.session_lives)
        return;

    int64_t created = clock_now(), last_used = created;
    for (bool lives = true, is_over = false; lives;) {
        struct active_request active;
        if (!is_over && (is_over = await_command(worker, created, last_used, &ending) < 0))
            worker_report_leaving(worker, &ending);
        if (!active_request_receive(worker, &active))
            break;
        if (active.command.kind == COMMAND_REQUEST) {
            lives = carry_out(worker, &active, is_over, &ending);
            last_used = clock_now();
            continue;
        }
        if (!is_over && active.command.kind == COMMAND_NEW_POLICY &&
            (is_over = take_policy(worker, &active, &ending) < 0))
            worker_report_leaving(worker, &ending);
        active_request_end(worker, &active);
    }
    audit_session_end(&worker->engine.audit,
                      ending.code != ERROR_NONE ? ending.message : "it was ended by its caller or the server", &ending);
}
