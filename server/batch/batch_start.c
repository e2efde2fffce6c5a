/* All that happens before a batch's first job. */
#include <string.h>
#include <sys/param.h>

#include "bundles/image.h"
#include "runtime/approval/approval.h"
#include "runtime/audit/events.h"
#include "runtime/base/files.h"
#include "runtime/policy/exposure.h"
#include "runtime/policy/plan_program.h"
#include "server/batch/batch.h"

static int plan_job(const struct batch *batch, struct batch_job *job, int64_t index, struct error *err)
{
    return batch_job_plan(job, &batch->request, index, batch->config.policy, batch->config.catalog, err);
}

/* A server has admitted the batch by what its front announced as the largest job. */
static int check_job(const struct batch *batch, int64_t index, uint64_t announced_memory, struct error *err)
{
    CLEANUP(batch_job_free) struct batch_job job = {0};
    const struct plan *base = &batch->base.plan;
    bool has_given_files = index == BATCH_SETUP || !batch->request.has_setup;
    if (plan_job(batch, &job, index, err) < 0)
        return -1;
    if (job.request.limits.value[LIMIT_MEMORY] > MAX(announced_memory, base->sandbox.limits.value[LIMIT_MEMORY]))
        return fail(err, ERROR_INVALID_REQUEST, "limits.memory: the server's front did not announce it");
    if (has_given_files && plan_check_files_fit(&job.plan, plan_file_bytes(&base->process), err) < 0)
        return batch_fail_within(index, err);
    return 0;
}

int batch_open(struct batch *batch, const struct node *top, const struct job_list *jobs, struct error *err)
{
    struct runner_config *config = &batch->config;
    const struct engine *engine = config->engine;
    const struct plan *base = &batch->base.plan;
    config->request = &batch->request;
    /* It is read once, so that every job gets the same image even if its name is given to another meanwhile. */
    config->catalog = image_catalog_load(&batch->arena, engine->state_path);
    if (batch_request_open(&batch->request, top, jobs, err) < 0 || plan_job(batch, &batch->base, BATCH_BASE, err) < 0 ||
        exposure_check(config->policy, base->sandbox.role, engine->state_path, &engine->mounts, err) < 0)
        return -1;
    if (batch->request.has_setup && base->sandbox.role->writable_root)
        return fail(err, ERROR_INVALID_REQUEST,
                    "setup: the role %s has a writable root, whose changes cannot be passed on to the jobs; use a role "
                    "without one, or build them into the image",
                    base->sandbox.role->name);
    batch->is_set_up = !batch->request.has_setup;
    batch->next_job = batch->next_announced = batch->is_set_up ? 0 : BATCH_SETUP;
    for (int64_t index = batch->next_job; index < (int64_t)jobs->count; index++)
        if (check_job(batch, index, jobs->most_memory, err) < 0)
            return -1;
    size_t fitting = whole_cpus(UINT32_MAX) / whole_cpus(base->sandbox.limits.value[LIMIT_CPUS]);
    batch->concurrency = batch->request.concurrency ? batch->request.concurrency : MIN(fitting, BATCH_CONCURRENCY_MAX);
    return 0;
}

struct shown_job {
    const struct batch *batch;
    struct batch_job job;
};

/* It has been planned before, from the same bytes and policy, so this cannot fail. */
static const struct plan *plan_for_approval(void *context, int64_t index)
{
    struct shown_job *shown = context;
    batch_job_free(&shown->job);
    plan_job(shown->batch, &shown->job, index, &(struct error){0});
    return &shown->job.plan;
}

static int obtain_approval(struct batch *batch, int cancel_fd, bool may_use_terminal, struct error *err)
{
    CLEANUP(approved_job_free) struct approved_job approved = {0};
    struct shown_job shown = {.batch = batch};
    const struct approval_batch jobs = {.job_count = batch->request.job_count,
                                        .has_setup = batch->request.has_setup,
                                        .preloads = &batch->request.preloads,
                                        .plan_job = plan_for_approval,
                                        .context = &shown};
    const struct approval_question question = {.id = batch->config.id,
                                               .plan = &batch->base.plan,
                                               .input = -1,
                                               .cancel = cancel_fd,
                                               .may_use_terminal = may_use_terminal,
                                               .batch = &jobs};
    bool may_run = approval_obtain(&approved, &question, &batch->config.engine->audit, err) != NULL;
    batch_job_free(&shown.job);
    batch->config.is_approved = may_run && batch->base.plan.sandbox.role->needs_approval;
    return may_run ? 0 : -1;
}

int batch_begin(struct batch *batch, int cancel_fd, bool may_use_terminal, struct error *err)
{
    struct runner_config *config = &batch->config;
    struct engine *engine = config->engine;
    if (obtain_approval(batch, cancel_fd, may_use_terminal, err) < 0 ||
        (batch->request.has_setup && (config->setup_files = spool_create_file(&engine->state, err)) < 0))
        return -1;
    engine->audit.batch = config->id;
    engine->audit.batch_index = -1;
    return audit_batch_start(&engine->audit, &batch->base.plan, batch->request.job_count, &batch->request.preloads,
                             err);
}

void batch_audit_refusal(const struct batch *batch, const struct error *err)
{
    const struct role *role = batch->base.plan.sandbox.role;
    CLEANUP(result_free) struct result result = {.role = role ? role->name : batch->base.request.role};
    memcpy(result.id, batch->config.id, sizeof(result.id));
    result_fail(&result, err);
    /* The base's program is only a placeholder, whose hash must not be recorded. */
    const struct request labelled = {.labels = batch->base.request.labels};
    audit_refusal(&batch->config.engine->audit, batch->config.policy, &labelled, &result, &(struct error){0});
}

void batch_free(struct batch *batch)
{
    close_fd(&batch->config.setup_files);
    result_queue_free(&batch->results);
    event_free(&batch->last_line);
    batch_job_free(&batch->base);
    batch_request_free(&batch->request);
    arena_free(&batch->arena);
}
