#include "engine/prepared_sandbox.h"

#include <string.h>

#include "bundles/remount.h"
#include "runtime/base/clock.h"
#include "runtime/policy/exposure.h"
#include "seccomp/filter.h"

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

int cell_open(struct cell *cell, struct engine *engine, const struct plan *plan, struct error *err)
{
    *cell = (struct cell){engine, plan, .image = IMAGE_CLOSED, .sandbox = SANDBOX_CLOSED, .sources = views_stamp(plan)};
    if (filter_get(&plan->seccomp, &engine->state, &cell->filter, err) < 0 ||
        secrets_read(&cell->secrets, plan, err) < 0)
        return -1;
    return image_open(&cell->image, &engine->state, plan, err);
}

static int launch_on(struct cell *cell, const struct runtime_class *class, struct error *err)
{
    struct launch launch = {.plan = cell->plan,
                            .class = class,
                            .image = &cell->image,
                            .mounts = &cell->engine->mounts,
                            .secrets = &cell->secrets};
    launch.limits_may_change = cell->use == CELL_FOR_POOL;
    /* A guest's file server keeps the mounts that it was given. */
    launch.remounts = cell->use == CELL_FOR_SESSION && cell->plan->role->mounts.count && !class->backend->guest_memory;
    if (image_check_backend(cell->plan, class->backend, err) < 0 ||
        class->backend->probe(&cell->arena, class, &launch.program, err) < 0)
        return -1;
    return sandbox_launch(&cell->sandbox, launch, &cell->engine->audit, err);
}

int cell_start(struct cell *cell, const struct meanwhile *meanwhile, int cancel_fd, struct error *err)
{
    const struct tier *tier = cell->plan->tier;
    struct reasons reasons = {0};
    for (size_t i = 0; i < tier->class_count; i++) {
        const struct runtime_class *class = tier->classes[i];
        bool launched = launch_on(cell, class, err) == 0;
        bool stopped = launched && meanwhile && meanwhile->work(meanwhile->context, err) < 0;
        bool ready = launched && !stopped && sandbox_await(&cell->sandbox, cancel_fd, err) == 0;
        if (ready || stopped || err->code == ERROR_CANCELLED) {
            buffer_free(&reasons.text);
            return ready ? 0 : -1;
        }
        add_reason(&reasons, class, err);
        cell_close_run(cell);
        sandbox_release(&cell->sandbox, TEARDOWN_WAIT);
    }
    return fail_tier(tier, &reasons, err);
}

int cell_start_class(struct cell *cell, const struct runtime_class *class, struct error *err)
{
    return launch_on(cell, class, err) < 0 ? -1 : sandbox_await(&cell->sandbox, -1, err);
}

int cell_start_python(struct cell *cell, int cancel_fd, struct error *warning, struct error *err)
{
    const struct plan *plan = cell->plan;
    struct sandbox *sandbox = &cell->sandbox;
    if (!plan->language || strcasecmp(plan->language->name, PYTHON_LANGUAGE) != 0)
        return 0;
    struct plan *in_image = arena_alloc(&cell->arena, 1, sizeof(*in_image));
    *in_image = plan_in_image(&cell->arena, plan, &cell->image.record.env);
    int outcome = python_start_waiting(&cell->python, sandbox, in_image, &cell->filter, cancel_fd, warning, err);
    if (sandbox_ran_out_of_memory(sandbox))
        return fail(err, ERROR_SANDBOX_FAILED,
                    "with its preloads it needs more than the role's %s of memory; raise that, or preload less",
                    LIMIT_TEXT(LIMIT_MEMORY, plan->limits.value[LIMIT_MEMORY]));
    if (outcome < 0)
        return -1;
    if (cell->python.is_waiting && !python_can_serve(&cell->python, sandbox->class->backend, in_image)) {
        error_set(warning, ERROR_SANDBOX_FAILED,
                  "Python cannot be started ahead, so each job starts its own: the role's memory is too small for it, "
                  "or a preload reads the variable of a secret, which comes only with the job");
        if (python_send_away(&cell->python, sandbox, plan, err) < 0)
            return -1;
    }
    /* The job gets all of its memory beside the preloads. */
    return sandbox_limit(sandbox, &plan->limits, err);
}

struct shape cell_shape(const struct cell *cell)
{
    struct shape shape = shape_of(cell->plan);
    shape.limits_are_fixed = cell->sandbox.class->backend->sets_limits_at_start;
    return shape;
}

bool cell_can_serve(const struct cell *cell, const struct plan *plan)
{
    struct shape has = cell_shape(cell), needs = shape_of(plan);
    return shape_serves(&has, &needs) && strcmp(views_stamp(cell->plan).hex, cell->sources.hex) == 0;
}

void cell_change_policy(struct cell *cell, const struct policy *policy)
{
    secrets_change_policy(&cell->secrets, policy);
    cell->filter_is_outdated = cell->broker_is_outdated = true;
}

static int renew_mounts(struct cell *cell, const struct plan *plan, struct error *err)
{
    const struct sandbox *sandbox = &cell->sandbox;
    if (sandbox->mount_namespace < 0)
        return 0;
    /* A source that is a link may lead somewhere else by now. */
    if (exposure_check(plan->policy, plan->role, cell->engine->state_path, &cell->engine->mounts, err) < 0)
        return -1;
    int64_t deadline = clock_now() + (int64_t)sandbox->class->start_timeout_ms * MILLISECOND;
    return remount_views(sandbox->mount_namespace, sandbox->class->backend, plan, deadline, err);
}

int cell_renew(struct cell *cell, const struct plan *plan, struct error *err)
{
    if (secrets_read_again(&cell->secrets, plan, cell->sandbox.has_begun_a_job, &cell->broker_is_outdated, err) < 0)
        return -1;
    if (cell->filter_is_outdated) {
        buffer_truncate(&cell->filter, 0);
        if (filter_get(&plan->seccomp, &cell->engine->state, &cell->filter, err) < 0)
            return -1;
        cell->filter_is_outdated = false;
    }
    if (cell->broker_is_outdated && egress_renew(&cell->sandbox.egress, plan, &cell->secrets, err) < 0)
        return -1;
    cell->broker_is_outdated = false;
    return renew_mounts(cell, plan, err);
}

void cell_close_run(struct cell *cell)
{
    struct error ignored;
    if (cell->sandbox.lease.file >= 0)
        lease_note_open_run(&cell->sandbox.lease, NULL, &ignored);
}

void cell_close(struct cell *cell, enum teardown teardown)
{
    sandbox_release(&cell->sandbox, teardown);
    image_close(&cell->image);
    secrets_free(&cell->secrets);
    buffer_free(&cell->python.facts);
    buffer_free(&cell->filter);
    arena_free(&cell->arena);
}
