#include "cmd/common/engine.h"

#include <unistd.h>

#include "bundles/image.h"
#include "runtime/audit/events.h"
#include "runtime/base/clock.h"
#include "seccomp/filter.h"

int engine_survey(struct engine *engine, const char *state_path, struct error *err)
{
    *engine = (struct engine){.state_path = state_path, .state.fd = -1, .audit.fd = -1};
    return mount_table_read(&engine->arena, &engine->mounts, err);
}

int engine_open(struct engine *engine, const struct policy *policy, struct error *err)
{
    if (geteuid() != 0)
        return fail(err, ERROR_SYSTEM,
                    "runtier needs root to make cgroups and mounts, and so to enforce any limit; "
                    "run it with sudo");
    if (state_open(&engine->state, engine->state_path, STATE_CREATE, err) < 0 ||
        audit_open(&engine->audit, &engine->state, err) < 0)
        return -1;
    engine->audit.syslog_socket = policy ? policy->syslog_socket : NULL;
    engine->audit.journald_socket = policy ? policy->journald_socket : NULL;
    return 0;
}

void engine_close(struct engine *engine)
{
    audit_close(&engine->audit);
    state_close(&engine->state);
    arena_free(&engine->arena);
}

int engine_check_enforceable(const struct plan *plan, struct error *err)
{
    if (plan->role->needs_approval)
        return fail(err, ERROR_UNSUPPORTED, "the role %s needs approval, which this version of runtier cannot ask for",
                    plan->role->name);
    if (plan->network.count)
        return fail(err, ERROR_UNSUPPORTED,
                    "this version of runtier cannot give a job a network; ask for none, with "
                    "--network none or \"network\": []");
    if (plan->secrets.count)
        return fail(err, ERROR_UNSUPPORTED,
                    "this version of runtier cannot deliver secrets; ask for none, with "
                    "\"secrets\": []");
    return image_check_available(plan->image, err);
}

/* Why each class of a tier was passed over. */
struct reasons {
    struct buffer text;
    enum error_code code;
};

static void add_reason(struct reasons *reasons, const struct runtime_class *class, const struct error *err)
{
    buffer_format(&reasons->text, "%s%s: %s", reasons->text.length ? ". " : "", class->name, err->message);
    if (err->code == ERROR_SHARED_KERNEL)
        reasons->code = err->code;
}

static int fail_tier(const struct tier *tier, struct reasons *reasons, struct error *err)
{
    error_set(
        err, reasons->code ? reasons->code : ERROR_TIER_UNAVAILABLE,
        "the tier %s is unavailable here, and no other is used instead. %.1700s. See `runtier doctor`", tier->name,
        reasons->text.length ? reasons->text.data
                             : "The policy defines none of its runtime classes; add one, or list `tiers` yourself");
    buffer_free(&reasons->text);
    return -1;
}

int engine_first_installed(struct arena *arena, const struct tier *tier, const struct runtime_class **class,
                           const char **program, struct error *err)
{
    struct reasons reasons = {0};
    for (size_t i = 0; i < tier->class_count; i++) {
        if (tier->classes[i]->backend->probe(arena, tier->classes[i], program, err) == 0) {
            *class = tier->classes[i];
            buffer_free(&reasons.text);
            return 0;
        }
        add_reason(&reasons, tier->classes[i], err);
    }
    return fail_tier(tier, &reasons, err);
}

void result_describe_plan(struct result *result, const struct plan *plan)
{
    result->role = plan->role->name;
    result->tier = plan->tier->name;
    result->image = plan->image;
    result->limits = plan->limits;
}

struct run {
    struct engine *engine;
    const struct plan *plan;
    struct result *result;
    struct arena arena;
    struct image image;
    struct buffer filter;
    struct sandbox sandbox;
    struct kept_copies copies;
    bool decided; /* the audit log has its decision */
};

static int begin_run(struct run *run, struct engine *engine, const struct plan *plan, struct result *result,
                     struct error *err)
{
    *run = (struct run){engine, plan, result, .image = IMAGE_CLOSED, .sandbox = SANDBOX_CLOSED, .copies = {{-1, -1}}};
    result_describe_plan(result, plan);
    if (engine_check_enforceable(plan, err) < 0 || filter_get(&plan->seccomp, &engine->state, &run->filter, err) < 0)
        return -1;
    return image_open(&run->image, &engine->state, plan->image, err);
}

static void end_run(struct run *run, enum teardown teardown)
{
    sandbox_release(&run->sandbox, teardown);
    kept_copies_close(&run->copies);
    image_close(&run->image);
    buffer_free(&run->filter);
    arena_free(&run->arena);
}

static int launch_on(struct run *run, const struct runtime_class *class, struct error *err)
{
    struct launch launch = {
        .plan = run->plan, .class = class, .image_path = run->image.path, .mounts = &run->engine->mounts};
    if (class->backend->probe(&run->arena, class, &launch.program, err) < 0)
        return -1;
    return sandbox_launch(&run->sandbox, launch, &run->engine->audit, err);
}

/* This is done while the sandbox starts, which hides the wait for the disk. The job is sent only afterwards. */
static int record_decision(struct run *run, const struct runtime_class *class, struct error *err)
{
    const struct audit_log *audit = &run->engine->audit;
    const char *id = run->result->id;
    bool first = !run->decided;
    if ((first && audit_keep(audit, id, run->plan, &run->copies, err) < 0) ||
        lease_note_open_run(&run->sandbox.lease, id, err) < 0)
        return -1;
    run->decided = true;
    if (audit_decision(audit, id, run->plan, class, run->image.digest.hex, err) < 0)
        return -1;

    /* What a crash left is no reason to refuse this run; `runtier gc` reports it. */
    struct error ignored;
    size_t cleared = 0;
    if (first)
        leases_sweep(&run->engine->mounts, audit, &cleared, &ignored);
    return 0;
}

static void close_in_lease(struct run *run)
{
    struct error ignored;
    if (run->sandbox.lease.file >= 0)
        lease_note_open_run(&run->sandbox.lease, NULL, &ignored);
}

static int start_first_working(struct run *run, int cancel_fd, struct error *err)
{
    const struct tier *tier = run->plan->tier;
    struct reasons reasons = {0};
    for (size_t i = 0; i < tier->class_count; i++) {
        const struct runtime_class *class = tier->classes[i];
        bool launched = launch_on(run, class, err) == 0;
        bool unrecorded = launched && record_decision(run, class, err) < 0;
        bool ready = launched && !unrecorded && sandbox_await(&run->sandbox, cancel_fd, err) == 0;
        if (ready || unrecorded || err->code == ERROR_CANCELLED) {
            buffer_free(&reasons.text);
            return ready ? 0 : -1;
        }
        add_reason(&reasons, class, err);
        close_in_lease(run);
        sandbox_release(&run->sandbox, TEARDOWN_WAIT);
    }
    return fail_tier(tier, &reasons, err);
}

static void record_result(struct run *run)
{
    const struct audit_log *audit = &run->engine->audit;
    struct result *result = run->result;
    struct error err;
    int outcome = run->decided ? audit_result(audit, result, &run->copies, &err)
                               : audit_refusal(audit, run->plan->policy, run->plan->request, result, &err);
    if (outcome < 0 && result->status > STATUS_DENIED) {
        error_prefix(&err, err.code, "the job ended (%s, exit code %d), but that could not be recorded",
                     status_name(result->status), result_exit_code(result));
        result_fail(result, &err);
    }
    /* Otherwise the run stays open, to be marked as interrupted once the log can be written. */
    if (outcome == 0 || err.code == ERROR_AUDIT_NOT_FORWARDED || result->usage.wall_ns == 0)
        close_in_lease(run);
}

void engine_run(struct engine *engine, const struct plan *plan, const struct job_io *io, struct result *result)
{
    int64_t began = clock_now();
    struct run run;
    struct error err = {0};
    bool started = begin_run(&run, engine, plan, result, &err) == 0 && start_first_working(&run, io->cancel, &err) == 0;
    result->usage.setup_ns = clock_now() - began;
    if (started) {
        struct job_io kept_io = *io;
        kept_io.copies[0] = run.copies.output[0];
        kept_io.copies[1] = run.copies.output[1];
        result->runtime_class = run.sandbox.class->name;
        result->backend = run.sandbox.class->backend->name;
        supervise(&run.sandbox, plan, &run.filter, &kept_io, result);
    } else {
        result_fail(result, &err);
    }
    record_result(&run);
    end_run(&run, started ? TEARDOWN_IN_BACKGROUND : TEARDOWN_WAIT);
}

void engine_try_class(struct engine *engine, const struct plan *plan, const struct runtime_class *class,
                      struct result *result, struct kernel_identity *kernel)
{
    static const struct job_io no_io = {-1, {-1, -1}, {-1, -1}, -1, -1, {.dir = -1}};
    struct run run;
    struct error err;
    bool prepared = begin_run(&run, engine, plan, result, &err) == 0;
    int64_t began = clock_now();
    if (prepared && launch_on(&run, class, &err) == 0 && sandbox_await(&run.sandbox, -1, &err) == 0) {
        result->usage.setup_ns = clock_now() - began;
        supervise(&run.sandbox, plan, &run.filter, &no_io, result);
    } else {
        result_fail(result, &err);
    }
    *kernel = run.sandbox.kernel;
    end_run(&run, TEARDOWN_WAIT);
}
