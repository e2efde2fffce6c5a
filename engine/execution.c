#include "engine/execution.h"

#include "runtime/approval/approval.h"
#include "runtime/audit/events.h"
#include "runtime/base/clock.h"
#include "runtime/policy/exposure.h"
#include "runtime/sandbox/exchange.h"

struct run {
    struct prepared_sandbox *prepared;
    const struct plan *plan;
    struct result *result;
    int64_t began;
    struct kept_copies copies;
    bool decided; /* the audit log has its decision */
    bool has_swept;
};

static struct run begin_run(struct prepared_sandbox *prepared, const struct plan *plan, struct result *result)
{
    result_describe_plan(result, plan);
    return (struct run){prepared, plan, result, clock_now(), .copies = {{-1, -1}}};
}

static int record_decision(struct run *run, struct error *err)
{
    struct prepared_sandbox *prepared = run->prepared;
    const struct audit_log *audit = &prepared->engine->audit;
    const char *id = run->result->id;
    if ((!run->decided && audit_keep(audit, id, run->plan, &run->copies, err) < 0) ||
        lease_note_open_run(&prepared->sandbox.lease, id, err) < 0)
        return -1;
    run->decided = true;
    return audit_decision(audit, id, run->plan, prepared->sandbox.class, prepared->image.digest.hex, err);
}

/* The sandbox's start hides the wait for the disk. The job is sent only afterwards. */
static int record_while_starting(void *context, struct error *err)
{
    struct run *run = context;
    struct engine *engine = run->prepared->engine;
    if (record_decision(run, err) < 0)
        return -1;

    /* What a crash left is no reason to refuse this run; `runtier gc` reports it. */
    struct error ignored;
    size_t cleared = 0;
    if (!run->has_swept)
        leases_sweep(&engine->mounts, &engine->audit, &cleared, &ignored);
    run->has_swept = true;
    return 0;
}

static void record_result(struct run *run)
{
    const struct audit_log *audit = &run->prepared->engine->audit;
    struct result *result = run->result;
    struct error err;
    int outcome = run->decided ? audit_result(audit, result, &run->copies, &err)
                               : audit_refusal(audit, run->plan->sandbox.policy, run->plan->request, result, &err);
    if (outcome < 0 && result->status > STATUS_DENIED) {
        error_prefix(&err, err.code, "the job ended (%s, exit code %d), but that could not be recorded",
                     status_name(result->status), result_exit_code(result));
        result_fail(result, &err);
    }
    /* Otherwise the run stays open, to be marked as interrupted once the log can be written. */
    if (outcome == 0 || err.code == ERROR_AUDIT_NOT_FORWARDED || result->usage.wall_ns == 0)
        prepared_close_run(run->prepared);
}

static int choose_interpreter(struct prepared_sandbox *prepared, const struct plan *plan, struct job_io *io,
                              struct error *err)
{
    if (warm_interpreter_can_serve(&prepared->python, prepared->sandbox.class->backend, plan))
        io->python = PYTHON_WARM;
    else if (prepared->python.is_waiting)
        return warm_interpreter_dismiss(&prepared->python, &prepared->sandbox, plan, err);
    return 0;
}

/* `failure` is NULL if the job may be sent. */
static void send_job(struct run *run, const struct job_io *io, const struct error *failure)
{
    struct prepared_sandbox *prepared = run->prepared;
    struct result *result = run->result;
    result->usage.setup_ns = clock_now() - run->began;
    if (failure) {
        result_fail(result, failure);
    } else {
        struct job_io kept_io = *io;
        kept_io.copies[0] = run->copies.output[0];
        kept_io.copies[1] = run->copies.output[1];
        result->runtime_class = prepared->sandbox.class->name;
        result->backend = prepared->sandbox.class->backend->name;
        result->image_digest = prepared->image.digest;
        CLEANUP(arena_free) struct arena arena = {0};
        struct plan plan = plan_in_image(&arena, run->plan, &prepared->image.record.env);
        struct error err;
        if (choose_interpreter(prepared, &plan, &kept_io, &err) < 0)
            result_fail(result, &err);
        else
            supervise(&prepared->sandbox, &plan, &prepared->filter, &kept_io, result);
    }
}

static void finish_run(struct run *run)
{
    record_result(run);
    kept_copies_close(&run->copies);
}

static void run_in_new_sandbox(struct run *run, struct engine *engine, const struct job_io *io)
{
    struct prepared_sandbox prepared;
    struct error err = {0};
    run->prepared = &prepared;
    bool started = prepared_open(&prepared, engine, run->plan, &err) == 0 &&
                   prepared_start(&prepared, &(struct start_hook){record_while_starting, run}, io->cancel, &err) == 0;
    send_job(run, io, started ? NULL : &err);
    finish_run(run);
    prepared_close(&prepared, started ? TEARDOWN_IN_BACKGROUND : TEARDOWN_WAIT);
    run->prepared = NULL;
}

/* The plan to run, or NULL if the result has its verdict. */
static const struct plan *approve(struct approved_job *approved, struct engine *engine, const struct plan *plan,
                                  const struct job_io *io, struct result *result)
{
    struct approval_question question = {result->id, plan, io->input, io->cancel, io->may_use_terminal};
    struct error err;
    const struct plan *to_run = approval_obtain(approved, &question, &engine->audit, &err);
    if (!to_run) {
        result_describe_plan(result, plan);
        result_fail(result, &err);
        audit_refusal(&engine->audit, plan->sandbox.policy, plan->request, result, &err);
    }
    return to_run;
}

void engine_run(struct engine *engine, const struct plan *plan, const struct job_io *io, struct result *result)
{
    CLEANUP(approved_job_free) struct approved_job approved;
    if (!(plan = approve(&approved, engine, plan, io, result)))
        return;
    struct run run = begin_run(NULL, plan, result);
    run_in_new_sandbox(&run, engine, io);
}

/*
 * A sandbox that is dying still takes the frame that starts a job, and then nobody can tell whether the job ran. So a
 * pool's member must answer first. It does that while the decision is written.
 */
static int record_and_check_member(struct run *run, int cancel_fd, struct error *err)
{
    struct sandbox *sandbox = &run->prepared->sandbox;
    struct exchange exchange = exchange_begin(sandbox, cancel_fd);
    if (exchange_ask_ready(&exchange, err) < 0 || record_decision(run, err) < 0)
        return -1;
    exchange = exchange_begin(sandbox, cancel_fd);
    if (exchange_await_ready(&exchange, err) < 0)
        return -1;
    return sandbox_is_whole(sandbox) ? 0 : sandbox_fail(sandbox, "the sandbox lost a process while it waited", err);
}

static bool lost_member_before_its_job(const struct run *run)
{
    const struct sandbox *sandbox = &run->prepared->sandbox;
    return !sandbox->lasts && !sandbox->has_begun_a_job && run->result->error.code == ERROR_SANDBOX_FAILED;
}

static void replace_member(struct run *run, const struct job_io *io)
{
    struct engine *engine = run->prepared->engine;
    struct result *result = run->result;
    struct error err;
    prepared_close_run(run->prepared);
    sandbox_release(&run->prepared->sandbox, TEARDOWN_WAIT);
    result->warm = result->broker_lost = false;
    result->runtime_class = result->backend = NULL;
    result->network = NULL;
    result->error = (struct error){0};
    if (exposure_check(run->plan->sandbox.policy, run->plan->sandbox.role, engine->state_path, &engine->mounts, &err) ==
        0) {
        run_in_new_sandbox(run, engine, io);
        return;
    }
    result_fail(result, &err);
    finish_run(run);
}

void engine_run_in(struct prepared_sandbox *prepared, const struct plan *plan, const struct job_io *io,
                   struct result *result)
{
    CLEANUP(approved_job_free) struct approved_job approved;
    if (!(plan = approve(&approved, prepared->engine, plan, io, result)))
        return;
    struct run run = begin_run(prepared, plan, result);
    struct error err = {0};
    result->warm = prepared->sandbox.was_waiting = true;
    int outcome = prepared_renew(prepared, plan, &err);
    if (outcome == 0)
        outcome =
            prepared->sandbox.lasts ? record_decision(&run, &err) : record_and_check_member(&run, io->cancel, &err);
    send_job(&run, io, outcome == 0 ? NULL : &err);
    if (lost_member_before_its_job(&run))
        replace_member(&run, io);
    else
        finish_run(&run);
}

void engine_try_class(struct engine *engine, const struct plan *plan, const struct runtime_class *class,
                      struct result *result, struct kernel_identity *kernel)
{
    static const struct job_io no_io = {-1, {-1, -1}, {-1, -1}, -1, -1, {.dir = -1}};
    struct prepared_sandbox prepared;
    struct error err;
    result_describe_plan(result, plan);
    bool opened = prepared_open(&prepared, engine, plan, &err) == 0;
    int64_t began = clock_now();
    if (opened && prepared_start_class(&prepared, class, &err) == 0) {
        result->usage.setup_ns = clock_now() - began;
        supervise(&prepared.sandbox, plan, &prepared.filter, &no_io, result);
    } else {
        result_fail(result, &err);
    }
    *kernel = prepared.sandbox.kernel;
    prepared_close(&prepared, TEARDOWN_WAIT);
}
