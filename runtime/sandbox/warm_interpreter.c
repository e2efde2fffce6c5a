#include "runtime/sandbox/warm_interpreter.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/base/text.h"
#include "runtime/sandbox/exchange.h"
#include "runtime/sandbox/upload.h"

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

/* Returns 0 if the interpreter has ended instead. */
static int ask(struct warm_interpreter *python, const struct exchange *exchange, struct buffer *frames,
               struct error *warning, struct error *err)
{
    struct frame frame;
    struct wire_prepared prepared;
    if (exchange_send(exchange, frames, err) < 0 || exchange_receive(exchange, &frame, err) < 0)
        return -1;
    if (frame.kind != FRAME_PREPARED)
        return sandbox_violation(exchange->sandbox, err);
    frame_head(&frame, &prepared, sizeof(prepared));
    buffer_truncate(&python->facts, 0);
    buffer_add(&python->facts, "\n");
    buffer_append(&python->facts, frame.payload + sizeof(prepared), frame.length - sizeof(prepared));
    python->is_waiting = prepared.is_waiting;
    const char *complaint = strstr(python->facts.data, "\nwarning ");
    if (!python->is_waiting)
        error_set(warning, ERROR_SANDBOX_FAILED, "Python cannot be started ahead, so each job starts its own: %.600s",
                  python->facts.data + 1);
    else if (complaint)
        error_set(warning, ERROR_SANDBOX_FAILED, "%.*s", (int)strcspn(complaint + strlen("\nwarning "), "\n"),
                  complaint + strlen("\nwarning "));
    return python->is_waiting;
}

int warm_interpreter_start(struct warm_interpreter *python, struct sandbox *sandbox, const struct plan *plan,
                           const struct buffer *filter, int cancel_fd, struct error *warning, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer frames = {0};
    struct exchange exchange = exchange_begin(sandbox, cancel_fd);
    struct upload unused;
    uint64_t empty = cgroup_memory_held(&sandbox->cgroup);
    python->plan = plan;
    upload_begin(&unused, plan, filter, &frames);
    egress_add_variables(&sandbox->egress, plan, sandbox->secrets, &frames);
    struct wire_start start = describe_start(plan, sandbox->class);
    frame_append(&frames, FRAME_PREPARE, &start, sizeof(start), NULL, 0);
    int waiting = ask(python, &exchange, &frames, warning, err);
    if (waiting <= 0)
        return waiting;

    /* The interpreter counts as the job's memory, as in a cold run. The preloads, which it did not ask for, do not. */
    uint64_t bare = cgroup_memory_held(&sandbox->cgroup);
    python->own_bytes = growth(empty, bare);
    struct names secrets = secret_variables(&arena, plan);
    frame_append_text(&frames, FRAME_PRELOAD,
                      arena_format(&arena, "%s\n%s", names_join(&arena, &plan->sandbox.role->pool.preload, " "),
                                   names_join(&arena, &secrets, " ")));
    exchange = exchange_begin(sandbox, cancel_fd);
    waiting = ask(python, &exchange, &frames, warning, err);
    sandbox->interpreter_memory = waiting > 0 ? python->own_bytes : 0;
    if (waiting > 0 && plan->sandbox.role->pool.preload.count)
        sandbox->preloaded_memory = growth(bare, cgroup_memory_held(&sandbox->cgroup));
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

bool warm_interpreter_can_serve(const struct warm_interpreter *python, const struct backend *backend,
                                const struct plan *plan)
{
    const struct plan *started = python->plan;
    const uint64_t *limits = plan->sandbox.limits.value;
    if (!python->is_waiting || plan->process.language != started->process.language ||
        plan->request->interpreter_args.count || plan->request->filename || plan->process.code_is_outside ||
        limits[LIMIT_MEMORY] < 2 * python->own_bytes ||
        (backend->host_tasks && limits[LIMIT_PIDS] > started->sandbox.limits.value[LIMIT_PIDS]))
        return false;
    bool has_native_code = strstr(python->facts.data, "\nnative code\n") != NULL;
    /* Native libraries size their thread pools when they are loaded. */
    if (has_native_code && whole_cpus(limits[LIMIT_CPUS]) != whole_cpus(started->sandbox.limits.value[LIMIT_CPUS]))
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

int warm_interpreter_dismiss(struct warm_interpreter *python, struct sandbox *sandbox, const struct plan *plan,
                             struct error *err)
{
    AUTO_BUFFER struct buffer frames = {0};
    struct exchange exchange = exchange_begin(sandbox, -1);
    /* Its memory may be given back late, and a limit cannot be set below what is held. */
    if (plan->sandbox.limits.value[LIMIT_MEMORY] < 2 * (python->own_bytes + sandbox->preloaded_memory))
        sandbox->idle_memory = 0;
    python->is_waiting = false;
    sandbox->preloaded_memory = sandbox->interpreter_memory = 0;
    frame_append_empty(&frames, FRAME_DISMISS);
    if (exchange_send(&exchange, &frames, err) < 0 || exchange_ask_ready(&exchange, err) < 0)
        return -1;
    return exchange_await_ready(&exchange, err);
}
