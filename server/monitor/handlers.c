/* What the monitor does with each kind of call. */
#include <string.h>

#include "runtime/base/files.h"
#include "server/monitor/monitor.h"
#include "server/planning/describe.h"
#include "server/planning/request_head.h"

static int plan_head(struct monitor *monitor, struct queued_request *request, struct request_head *head,
                     const struct caller *known, struct error *err)
{
    const struct policy *policy = monitor->policy;
    bool creates = request->command.message.operation == API_CREATE_SESSION;
    if ((creates ? request_head_of_session : request_head_of_run)(head, &request->packed_head, err) < 0)
        return -1;
    if (request->session && !creates) {
        uint64_t *output = &request->limits.value[LIMIT_OUTPUT];
        request->limits = request->session->limits;
        *output = head->request.limits.value[LIMIT_OUTPUT] ?: *output;
        return 0;
    }
    /* Before the plan, whose refusals would tell of roles that are not the caller's. */
    const char *role = head->request.role;
    role = role ? role : policy->default_role ? policy->default_role->name : NULL;
    if (caller_check_role(known, role, err) < 0 || request_head_plan(head, &monitor->engine, policy, err) < 0)
        return -1;
    const struct plan *plan = &head->plan;
    if (request->session && strcmp(plan->sandbox.role->name, request->session->role) != 0)
        return fail(err, ERROR_CONFLICT, "role: a new policy changed the default while the request waited; try again");
    if (creates && plan->sandbox.role->needs_approval)
        return fail(err, ERROR_ROLE_DENIED,
                    "role: %s needs approval of exactly what runs, so it has no sessions; run each job by itself",
                    role);
    request->pool_key = pool_key_of(plan);
    request->limits = plan->sandbox.limits;
    request->memory = plan->sandbox.limits.value[LIMIT_MEMORY] +
                      (plan->sandbox.tier->class_count ? plan->sandbox.tier->classes[0]->overhead_memory : 0);
    if (request->memory > policy->server.memory_bytes)
        return fail(err, ERROR_LIMIT_DENIED,
                    "limits.memory: with its sandbox, the job needs more than the %s that the server has for all jobs; "
                    "ask for less, or raise server.memory and any limit on the server's cgroup",
                    LIMIT_TEXT(LIMIT_MEMORY, policy->server.memory_bytes));
    return 0;
}

static uint64_t result_bytes_of(const struct queued_request *request)
{
    const struct request_message *message = &request->command.message;
    uint64_t output = request->limits.value[LIMIT_OUTPUT];
    if (!operation_needs(message->operation)->is_job)
        return 0;
    return (output > SPOOL_IN_MEMORY_MAX ? 2 * output : 0) +
           (message->collects ? request->limits.value[LIMIT_DISK] : 0);
}

void queue_route(struct monitor *monitor, struct queued_request *request, struct digest *key)
{
    CLEANUP(request_head_free) struct request_head head = {0};
    const struct caller *known;
    struct error err;
    bool sound = caller_identify(monitor->policy, request, &known, &err) == 0 &&
                 plan_head(monitor, request, &head, known, &err) == 0;
    request->command.refusal = sound ? (struct error){0} : err;
    request->result_bytes = sound ? result_bytes_of(request) : 0;
    snprintf(request->role, sizeof(request->role), "%s",
             request->session         ? request->session->role
             : head.plan.sandbox.role ? head.plan.sandbox.role->name
                                      : "");
    if (sound && head.request.key)
        *key = key_name(request->account->name, head.request.key);
}

static void submit(struct monitor *monitor, struct queued_request *request)
{
    struct digest key = {0};
    struct error err;
    if (operation_needs(request->command.message.operation)->session == SESSION_EXISTING &&
        !(request->session = session_find(monitor, request, &err))) {
        queue_refuse(monitor, request, &err);
        return;
    }
    queue_route(monitor, request, &key);
    if (!key.hex[0] || key_claim(monitor, request, &key))
        queue_submit(monitor, request);
}

static struct queued_request *find_run(const struct monitor *monitor, const struct queued_request *canceller,
                                       struct error *err)
{
    for (const struct worker *worker = monitor->workers; worker; worker = worker->next) {
        struct queued_request *request = worker->request;
        if (request && request->account == canceller->account &&
            request->command.message.operation != API_CREATE_SESSION &&
            strcmp(request->command.id, canceller->command.message.target) == 0)
            return request;
    }
    error_set(err, ERROR_NOT_FOUND, "you have no such run; it may have ended");
    return NULL;
}

/* The call names a run by its id, or by its key: the client of a run that still waits does not know the id. */
static void cancel_run(struct monitor *monitor, struct queued_request *request)
{
    struct error err;
    const char *key = request->command.message.path;
    struct queued_request *run =
        key[0] ? key_find_request(monitor, request->account, key, &err) : find_run(monitor, request, &err);
    if (!run) {
        queue_refuse(monitor, request, &err);
        return;
    }
    struct worker *worker = monitor->workers;
    while (worker && worker->request != run)
        worker = worker->next;
    if (worker)
        worker_cancel(worker);
    else
        queue_refuse(monitor, run, &(struct error){ERROR_CANCELLED, "its caller cancelled it before its turn"});
    queue_confirm(monitor, request);
}

static void send_role(struct monitor *monitor, struct queued_request *request)
{
    CLEANUP(request_head_free) struct request_head head;
    AUTO_BUFFER struct buffer body = {0};
    struct error err;
    request_head_of_role(&head, request->command.message.target, NULL);
    if (caller_check_role(request->caller, head.request.role, &err) < 0 ||
        request_head_plan(&head, &monitor->engine, monitor->policy, &err) < 0) {
        queue_refuse(monitor, request, &err);
        return;
    }
    describe_role(&body, &head);
    queue_answer(monitor, request, EVENT_ROLE, &body);
}

/* The front chooses among the codes that are its to give. */
static void relay_refusal(struct monitor *monitor, struct queued_request *request)
{
    uint64_t code = request->command.message.error_code;
    bool its_own =
        code == ERROR_TOO_LARGE || code == ERROR_NOT_FOUND || code == ERROR_WRONG_METHOD || code == ERROR_BUSY;
    struct error err;
    error_set(&err, its_own ? (enum error_code)code : ERROR_INVALID_REQUEST, "%s", buffer_text(&request->packed_head));
    queue_refuse(monitor, request, &err);
}

static void send_body_file(struct monitor *monitor, struct queued_request *request)
{
    struct error err;
    AUTO_CLOSE int file = spool_create_file(&monitor->engine.state, &err);
    if (file < 0) {
        queue_refuse(monitor, request, &err);
        return;
    }
    event_send(request->reply.fd, &(struct outgoing_event){.kind = EVENT_PROCEED, .files = &file, .file_count = 1});
    queue_free(monitor, request);
}

static void send_metrics(struct monitor *monitor, struct queued_request *request)
{
    AUTO_BUFFER struct buffer text = {0};
    metrics_write(monitor, &text);
    queue_answer(monitor, request, EVENT_METRICS, &text);
}

static void check_ready(struct monitor *monitor, struct queued_request *request)
{
    struct error err;
    if (capacity_check_disk(monitor, &err) < 0 || pools_check_ready(monitor, &err) < 0)
        queue_refuse(monitor, request, &err);
    else
        queue_confirm(monitor, request);
}

#define MONITOR_HANDLER(name, in_monitor, ...) [name] = (in_monitor),

void request_dispatch(struct monitor *monitor, struct queued_request *request)
{
    static void (*const handlers[])(struct monitor *, struct queued_request *) = {API_OPERATIONS(MONITOR_HANDLER)};
    const struct operation_needs *needs = operation_needs(request->command.message.operation);
    struct error err = {0};
    random_id(request->command.id);
    if (monitor->drain_deadline && !needs->during_drain)
        error_set(&err, ERROR_SERVER_UNAVAILABLE, "the server is stopping; try again once it is back");
    else if (needs->caller && caller_identify(monitor->policy, request, &request->caller, &err) == 0)
        request->account = account_of(monitor, request->command.caller.name);

    if (err.code != ERROR_NONE)
        queue_refuse(monitor, request, &err);
    else
        handlers[request->command.message.operation](monitor, request);
}
