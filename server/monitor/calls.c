/* What the monitor does with each kind of call. */
#include <string.h>

#include "runtime/base/files.h"
#include "server/monitor/monitor.h"
#include "server/protocol/head.h"
#include "server/protocol/reply.h"

static int plan_head(struct monitor *monitor, struct task *task, struct outline *outline, const struct caller *known,
                     struct error *err)
{
    const struct policy *policy = monitor->policy;
    bool creates = task->order.call.operation == OPERATION_CREATE_SESSION;
    if ((creates ? outline_of_session : outline_of_run)(outline, &task->head, err) < 0)
        return -1;
    if (task->session && !creates) {
        uint64_t *output = &task->limits.value[LIMIT_OUTPUT];
        task->limits = task->session->limits;
        *output = outline->request.limits.value[LIMIT_OUTPUT] ?: *output;
        return 0;
    }
    /* Before the plan, whose refusals would tell of roles that are not the caller's. */
    const char *role = outline->request.role;
    role = role ? role : policy->default_role ? policy->default_role->name : NULL;
    if (caller_check_role(known, role, err) < 0 || outline_plan(outline, &monitor->engine, policy, err) < 0)
        return -1;
    const struct plan *plan = &outline->plan;
    if (task->session && strcmp(plan->sandbox.role->name, task->session->role) != 0)
        return fail(err, ERROR_CONFLICT, "role: a new policy changed the default while the request waited; try again");
    if (creates && plan->sandbox.role->needs_approval)
        return fail(err, ERROR_ROLE_DENIED,
                    "role: %s needs approval of exactly what runs, so it has no sessions; run each job by itself",
                    role);
    task->pool_key = pool_key_of(plan);
    task->limits = plan->sandbox.limits;
    task->memory = plan->sandbox.limits.value[LIMIT_MEMORY] +
                   (plan->sandbox.tier->class_count ? plan->sandbox.tier->classes[0]->overhead_memory : 0);
    if (task->memory > policy->server.memory_bytes)
        return fail(err, ERROR_LIMIT_DENIED,
                    "limits.memory: with its sandbox, the job needs more than the %s that the server has for all jobs; "
                    "ask for less, or raise server.memory and any limit on the server's cgroup",
                    LIMIT_TEXT(LIMIT_MEMORY, policy->server.memory_bytes));
    return 0;
}

static uint64_t result_bytes_of(const struct task *task)
{
    const struct call *call = &task->order.call;
    uint64_t output = task->limits.value[LIMIT_OUTPUT];
    if (call->operation != OPERATION_RUN && call->operation != OPERATION_SESSION_RUN)
        return 0;
    return (output > SPOOL_IN_MEMORY_MAX ? 2 * output : 0) + (call->collects ? task->limits.value[LIMIT_DISK] : 0);
}

void task_route(struct monitor *monitor, struct task *task, struct digest *key)
{
    CLEANUP(outline_free) struct outline outline = {0};
    const struct caller *known;
    struct error err;
    bool sound = caller_identify(monitor->policy, task, &known, &err) == 0 &&
                 plan_head(monitor, task, &outline, known, &err) == 0;
    task->order.refusal = sound ? (struct error){0} : err;
    task->result_bytes = sound ? result_bytes_of(task) : 0;
    snprintf(task->role, sizeof(task->role), "%s",
             task->session               ? task->session->role
             : outline.plan.sandbox.role ? outline.plan.sandbox.role->name
                                         : "");
    if (sound && outline.request.key)
        *key = key_name(task->account->name, outline.request.key);
}

static void submit(struct monitor *monitor, struct task *task)
{
    struct digest key = {0};
    task_route(monitor, task, &key);
    if (!key.hex[0] || key_claim(monitor, task, &key))
        task_submit(monitor, task);
}

static void submit_to_session(struct monitor *monitor, struct task *task)
{
    struct error err;
    if ((task->session = session_find(monitor, task, &err)))
        submit(monitor, task);
    else
        task_refuse(monitor, task, &err);
}

static void answer_ok(struct monitor *monitor, struct task *task)
{
    static char ok[] = "{\"ok\":true}\n";
    task_answer(monitor, task, CONTENT_JSON, &(struct buffer){ok, strlen(ok)});
}

static struct task *find_run(const struct monitor *monitor, const struct task *canceller, struct error *err)
{
    for (const struct worker *worker = monitor->workers; worker; worker = worker->next) {
        struct task *task = worker->task;
        if (task && task->account == canceller->account && task->order.call.operation != OPERATION_CREATE_SESSION &&
            strcmp(task->order.id, canceller->order.call.target) == 0)
            return task;
    }
    error_set(err, ERROR_NOT_FOUND, "you have no such run; it may have ended");
    return NULL;
}

/* The call names a run by its id, or by its key: the client of a run that still waits does not know the id. */
static void cancel(struct monitor *monitor, struct task *task)
{
    struct error err;
    const char *key = task->order.call.path;
    struct task *run = key[0] ? key_find_task(monitor, task->account, key, &err) : find_run(monitor, task, &err);
    if (!run) {
        task_refuse(monitor, task, &err);
        return;
    }
    struct worker *worker = monitor->workers;
    while (worker && worker->task != run)
        worker = worker->next;
    if (worker)
        worker_cancel(worker);
    else
        task_refuse(monitor, run, &(struct error){ERROR_CANCELLED, "its caller cancelled it before its turn"});
    answer_ok(monitor, task);
}

static void describe_role(struct monitor *monitor, struct task *task, const struct caller *known)
{
    CLEANUP(outline_free) struct outline outline;
    AUTO_BUFFER struct buffer body = {0};
    struct error err;
    outline_of_role(&outline, task->order.call.target, NULL);
    if (caller_check_role(known, outline.request.role, &err) < 0 ||
        outline_plan(&outline, &monitor->engine, monitor->policy, &err) < 0) {
        task_refuse(monitor, task, &err);
        return;
    }
    struct json json = json_to_buffer(&body, JSON_COMPACT);
    json_object(&json, NULL);
    plan_write_terms(&json, &outline.plan);
    json_object_end(&json);
    json_finish(&json);
    task_answer(monitor, task, CONTENT_JSON, &body);
}

/* The front chooses among the codes that are its to give. */
static void pass_on_refusal(struct monitor *monitor, struct task *task)
{
    uint64_t code = task->order.call.number;
    bool its_own =
        code == ERROR_TOO_LARGE || code == ERROR_NOT_FOUND || code == ERROR_WRONG_METHOD || code == ERROR_BUSY;
    struct error err;
    error_set(&err, its_own ? (enum error_code)code : ERROR_INVALID_REQUEST, "%s", buffer_text(&task->head));
    task_refuse(monitor, task, &err);
}

static void let_body_in(struct monitor *monitor, struct task *task)
{
    struct error err;
    AUTO_CLOSE int file = spool_create_file(&monitor->engine.state, &err);
    if (file < 0) {
        task_refuse(monitor, task, &err);
        return;
    }
    piece_send(task->reply.fd, (struct piece){HTTP_CONTINUE}, NULL, 0, file);
    task_free(monitor, task);
}

static void carry_out(struct monitor *monitor, struct task *task, const struct caller *known)
{
    AUTO_BUFFER struct buffer text = {0};
    switch (task->order.call.operation) {
    case OPERATION_CHECK_CALLER:
        let_body_in(monitor, task);
        break;
    case OPERATION_REFUSE:
        pass_on_refusal(monitor, task);
        break;
    case OPERATION_RUN:
        submit(monitor, task);
        break;
    case OPERATION_CANCEL:
        cancel(monitor, task);
        break;
    case OPERATION_CREATE_SESSION:
        session_create(monitor, task);
        break;
    case OPERATION_LIST_SESSIONS:
        sessions_list(monitor, task);
        break;
    case OPERATION_END_SESSION:
        session_delete(monitor, task);
        break;
    case OPERATION_DESCRIBE_ROLE:
        describe_role(monitor, task, known);
        break;
    case OPERATION_METRICS:
        metrics_write(monitor, &text);
        task_answer(monitor, task, CONTENT_TEXT, &text);
        break;
    default:
        submit_to_session(monitor, task);
    }
}

static int check_ready(const struct monitor *monitor, struct error *err)
{
    return capacity_check_disk(monitor, err) < 0 ? -1 : pools_check_ready(monitor, err);
}

void call_take(struct monitor *monitor, struct task *task)
{
    uint32_t operation = task->order.call.operation;
    bool is_open_to_all = operation == OPERATION_HEALTH || operation == OPERATION_READY;
    const struct caller *known = NULL;
    struct error err = {0};
    random_id(task->order.id);
    if (monitor->drain_deadline && operation != OPERATION_CANCEL && operation != OPERATION_HEALTH)
        error_set(&err, ERROR_SERVER_UNAVAILABLE, "the server is stopping; try again once it is back");
    else if (operation == OPERATION_READY)
        check_ready(monitor, &err);
    else if (!is_open_to_all && caller_identify(monitor->policy, task, &known, &err) == 0)
        task->account = account_of(monitor, task->order.caller.name);

    if (err.code != ERROR_NONE)
        task_refuse(monitor, task, &err);
    else if (is_open_to_all)
        answer_ok(monitor, task);
    else
        carry_out(monitor, task, known);
}
