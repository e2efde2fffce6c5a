#include "runtime/sandbox/warm_interpreter.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/base/text.h"
#include "runtime/sandbox/job_loader.h"

/* How the names begin of the variables that the loader, the C library, Python or its own native modules read early. */
static const char *const read_at_start[] = {
    "PYTHON",   "_PYTHON", "__PYVENV", "LD_",   "GLIBC_", "MALLOC_",  "MIMALLOC_", "GCONV_",  "LANG",     "LC_",
    "LOCPATH=", "TZ",      "HOME=",    "PATH=", "TERM",   "OPENSSL_", "SSL_",      "SQLITE_", "INPUTRC=",
};

static uint64_t growth(uint64_t before, uint64_t after)
{
    return after - MIN(before, after);
}

/* The names of the variables in which a job gets a secret's value, which the interpreter gets only with the job. */
static struct names secret_variables(struct arena *arena, const struct plan *plan)
{
    struct names variables = {0};
    for (size_t i = 0; i < plan->sandbox.secrets.count; i++) {
        const struct secret *secret = policy_find_secret(plan->sandbox.policy, plan->sandbox.secrets.items[i]);
        if (!secret->route)
            names_add(arena, &variables, secret->variable);
    }
    return variables;
}

static void forget_memory(struct warm_interpreter *python)
{
    python->supervisor->sandbox.preloaded_memory = python->supervisor->sandbox.interpreter_memory = 0;
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct warm_interpreter *python = OWNER_OF(operation, struct warm_interpreter, operation);
    /* A close without an error means that a job has taken it over. */
    if (frame->kind == FRAME_CLOSE && FRAME_HEAD(frame, struct wire_close).error)
        forget_memory(python);
    python->is_waiting = frame->kind == FRAME_REPORT;
    python->has_answered = true;
    buffer_truncate(&python->facts, 0);
    buffer_add(&python->facts, "\n");
    buffer_append(&python->facts, frame->body, frame->length);
    return true;
}

static bool has_answered(const void *python)
{
    return ((const struct warm_interpreter *)python)->has_answered;
}

/* Returns 0 if the interpreter has ended instead. */
static int await_report(struct warm_interpreter *python, int cancel_fd, struct error *warning, struct error *err)
{
    python->has_answered = false;
    if (supervisor_await(python->supervisor, has_answered, python, cancel_fd, err) < 0)
        return -1;
    const char *complaint = strstr(python->facts.data, "\nwarning ");
    if (!python->is_waiting)
        error_set(warning, ERROR_SANDBOX_FAILED, "Python cannot be started ahead, so each job starts its own: %.600s",
                  python->facts.data + 1);
    else if (complaint)
        error_set(warning, ERROR_SANDBOX_FAILED, "%.*s", (int)strcspn(complaint + strlen("\nwarning "), "\n"),
                  complaint + strlen("\nwarning "));
    return python->is_waiting;
}

int warm_interpreter_start(struct warm_interpreter *python, struct supervisor *supervisor, const struct plan *plan,
                           const struct buffer *filter, int cancel_fd, struct error *warning, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct sandbox *sandbox = &supervisor->sandbox;
    struct link *link = &supervisor->link;
    const struct names *preloads = python->template_preloads ?: &plan->sandbox.role->pool.preload;
    uint64_t empty = sandbox_memory_held(sandbox);
    *python = (struct warm_interpreter){.template_preloads = python->template_preloads,
                                        .facts = python->facts,
                                        .operation.take_frame = take_frame,
                                        .supervisor = supervisor,
                                        .plan = plan};
    python->channel = supervisor_open_channel(supervisor, FRAME_OPEN_INTERPRETER, &python->operation);
    struct process_plan process = plan->process;
    process.env = names_copy(&arena, &process.env);
    egress_add_variables(&supervisor->egress, supervisor->secrets, &arena, &process);
    job_send_command(link, python->channel, &process, filter);
    struct wire_start start = job_describe_start(sandbox->class->backend, &plan->sandbox.limits, &process);
    if (python->template_preloads) {
        start.interpreter = INTERPRETER_TEMPLATE;
        /* The template itself is not one of a job's processes. */
        start.process_limit += start.process_limit != UINT64_MAX;
    }
    link_send(link, (struct frame){FRAME_START, python->channel, &start});
    int waiting = await_report(python, cancel_fd, warning, err);
    if (waiting <= 0)
        return waiting;

    /* The interpreter counts as the job's memory, as in a cold run. The preloads, which it did not ask for, do not. */
    uint64_t bare = sandbox_memory_held(sandbox);
    python->own_bytes = growth(empty, bare);
    struct names secrets = secret_variables(&arena, plan);
    link_send_text(
        link, FRAME_PRELOAD, python->channel,
        arena_format(&arena, "%s\n%s", names_join(&arena, preloads, " "), names_join(&arena, &secrets, " ")));
    waiting = await_report(python, cancel_fd, warning, err);
    sandbox->interpreter_memory = waiting > 0 ? python->own_bytes : 0;
    if (waiting > 0 && preloads->count)
        sandbox->preloaded_memory = growth(bare, sandbox_memory_held(sandbox));
    return waiting < 0 ? -1 : 0;
}

static bool has_fact(const struct warm_interpreter *python, const char *kind, const char *name, size_t length)
{
    AUTO_FREE char *line = xformat("\n%s %.*s\n", kind, (int)length, name);
    return strstr(python->facts.data, line) != NULL;
}

static bool was_read(const struct warm_interpreter *python, const char *variable)
{
    for (size_t i = 0; i < COUNT_OF(read_at_start); i++)
        if (starts_with(variable, read_at_start[i]))
            return true;
    return strstr(python->facts.data, "\nevery variable\n") ||
           has_fact(python, "variable", variable, strcspn(variable, "="));
}

bool warm_interpreter_suits(const struct plan *plan)
{
    const struct process_plan *process = &plan->process;
    return process->language && strcasecmp(process->language->name, PYTHON_LANGUAGE) == 0 &&
           !plan->request->interpreter_args.count && !plan->request->filename && !process->cwd &&
           !process->terminal.columns && !process->code_is_outside;
}

bool warm_interpreter_can_serve(const struct warm_interpreter *python, const struct plan *plan)
{
    const struct plan *started = python->plan;
    const uint64_t *limits = plan->sandbox.limits.value;
    if (!python->is_waiting || !warm_interpreter_suits(plan) || limits[LIMIT_MEMORY] < 2 * python->own_bytes ||
        (python->supervisor->sandbox.class->backend->init_limits_processes &&
         limits[LIMIT_PIDS] > started->sandbox.limits.value[LIMIT_PIDS]))
        return false;
    bool has_native_code = strstr(python->facts.data, "\nnative code\n") != NULL;
    /* Native libraries size their thread pools when they are loaded, and a fork inherits its CPUs. */
    if ((has_native_code || python->template_preloads) &&
        whole_cpus(limits[LIMIT_CPUS]) != whole_cpus(started->sandbox.limits.value[LIMIT_CPUS]))
        return false;
    for (size_t i = 0; i < plan->process.env.count; i++)
        if (!names_contain(&started->process.env, plan->process.env.items[i]) &&
            (has_native_code || was_read(python, plan->process.env.items[i])))
            return false;
    CLEANUP(arena_free) struct arena arena = {0};
    struct names secrets = secret_variables(&arena, plan);
    for (size_t i = 0; i < secrets.count; i++)
        if (was_read(python, arena_format(&arena, "%s=", secrets.items[i])))
            return false;
    for (size_t i = 0; i < plan->process.file_count; i++)
        if (has_fact(python, "module", plan->process.files[i].path, strcspn(plan->process.files[i].path, "./")))
            return false;
    return true;
}

static bool is_gone(const void *context)
{
    const struct warm_interpreter *python = context;
    return !link_find(&python->supervisor->link, python->channel);
}

int warm_interpreter_dismiss(struct warm_interpreter *python, const struct limits *limits, struct error *err)
{
    struct sandbox *sandbox = &python->supervisor->sandbox;
    /* Its memory may be given back late, and a limit cannot be set below what is held. */
    if (limits->value[LIMIT_MEMORY] < 2 * (python->own_bytes + sandbox->preloaded_memory))
        sandbox->idle_memory = 0;
    python->is_waiting = false;
    forget_memory(python);
    link_close(&python->supervisor->link, python->channel, 0, NULL);
    return supervisor_await(python->supervisor, is_gone, python, -1, err);
}
