#include "engine/batch_sandbox.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/policy/exposure.h"
#include "runtime/sandbox/baseline.h"

/* gVisor gives a job's memory back a little after its end. */
#define MEMORY_PATIENCE (200 * MILLISECOND)

enum {
    DIRECTORIES_MAX = 4,
    /* What earlier jobs may leave a sandbox holding. It is added to the next job's limit, in steps. */
    EXTRA_MEMORY_MAX = 16 << 20,
    EXTRA_MEMORY_STEP = 2 << 20,
    /* For a tar's headers, which `disk` does not count. */
    TAR_MARGIN = 256 << 20,
};

/* It begins the file of a setup's trees. */
struct tree_table {
    uint64_t lengths[DIRECTORIES_MAX];
};

static struct supervisor *supervisor_of(struct batch_sandbox *sandbox)
{
    return &sandbox->prepared.supervisor;
}

static struct names list_directories(struct batch_sandbox *sandbox)
{
    struct names directories = {0};
    for (const char *const *path = KEYS(SANDBOX_WORKSPACE, "/tmp", "/dev/shm", sandbox->prepared.image.user.home_mount);
         *path; path++)
        names_add(&sandbox->prepared.arena, &directories, *path);
    return directories;
}

static int ask(struct batch_sandbox *sandbox, enum baseline_action action, struct error *err)
{
    return baseline_ask(supervisor_of(sandbox), action, sandbox->directories, sandbox->cancel, err);
}

bool batch_sandbox_can_take(const struct batch_sandbox *sandbox, const struct plan *plan)
{
    if (!sandbox->is_open || sandbox->is_spent)
        return !sandbox->is_spent;
    struct pool_key has = prepared_pool_key(&sandbox->prepared), needs = pool_key_of(plan);
    return pool_key_serves(&has, &needs);
}

/*
 * Nothing could undo what a job does to a writable root, or as a user with power over others. A Pod has a fixed
 * deadline, and its memory cannot be raised by what earlier jobs have left.
 */
static bool may_share(const struct sandbox_plan *plan)
{
    const struct role *role = plan->role;
    return role->shared_batches && !role->writable_root && role->user == ROLE_USER_AGENT && !tier_is_remote(plan->tier);
}

static int start(struct batch_sandbox *sandbox, const struct plan *plan, struct error *err)
{
    struct prepared_sandbox *prepared = &sandbox->prepared;
    const struct engine *engine = sandbox->engine;
    if (exposure_check(plan->sandbox.policy, plan->sandbox.role, engine->state_path, &engine->mounts, err) < 0)
        return -1;
    sandbox->is_open = true;
    sandbox->is_shared = sandbox->expects_more_jobs && may_share(&plan->sandbox);
    if (prepared_open(prepared, sandbox->engine, plan, err) < 0)
        return -1;
    prepared->use = sandbox->is_shared ? SANDBOX_FOR_BATCH : SANDBOX_FOR_ONE_JOB;
    if (prepared_start(prepared, NULL, sandbox->cancel, err) < 0 ||
        sandbox_set_limits(&prepared->supervisor.sandbox, &plan->sandbox.limits, err) < 0 ||
        supervisor_drop_privilege(&prepared->supervisor, err) < 0)
        return -1;
    struct names directories = list_directories(sandbox);
    sandbox->directories = names_join(&prepared->arena, &directories, "\n");
    sandbox->bare_memory = prepared->supervisor.sandbox.idle_memory;
    int answer = sandbox->is_shared ? ask(sandbox, BASELINE_BEGIN, err) : ENOTEMPTY;
    sandbox->began_empty = answer == 0;
    return answer < 0 ? -1 : 0;
}

static int clear(struct batch_sandbox *sandbox, struct error *err)
{
    int answer = ask(sandbox, BASELINE_CLEAR, err);
    if (answer > 0)
        error_set(err, ERROR_SANDBOX_FAILED, "cannot remove the sandbox's files: %s", strerror(answer));
    return answer ? -1 : 0;
}

static int upload_trees(struct batch_sandbox *sandbox, struct error *err)
{
    struct names directories = list_directories(sandbox);
    struct tree_table table;
    uint64_t offset = sizeof(table), size = (uint64_t)MAX(lseek(sandbox->setup_files, 0, SEEK_END), 0);
    /* It is never freed, since the descriptor is borrowed. */
    const struct spool file = spool_on_file(sandbox->setup_files, size);
    if (pread(sandbox->setup_files, &table, sizeof(table), 0) != (ssize_t)sizeof(table))
        return fail_errno(err, "cannot read them back");
    for (size_t i = 0; i < directories.count; offset += table.lengths[i++]) {
        struct input_file tree = {
            .path = directories.items[i], .contents = spool_part(&file, offset, table.lengths[i]), .type = FILE_TREE};
        if (baseline_upload(supervisor_of(sandbox), &(struct process_plan){.files = &tree, .file_count = 1},
                            sandbox->cancel, err) < 0)
            return -1;
    }
    return 0;
}

static int load_files(struct batch_sandbox *sandbox, struct error *err)
{
    bool has_setup = sandbox->setup_files >= 0, is_used = supervisor_of(sandbox)->has_begun_a_job;
    if ((is_used || (has_setup && !sandbox->began_empty)) && clear(sandbox, err) < 0)
        return -1;
    if (has_setup && upload_trees(sandbox, err) < 0)
        return fail_within(err, "the files that setup left");
    if (!has_setup && sandbox->files->file_count &&
        baseline_upload(supervisor_of(sandbox), sandbox->files, sandbox->cancel, err) < 0)
        return fail_within(err, "files");
    sandbox->has_files = true;
    sandbox->is_saved = false;
    return 0;
}

/* As when it runs alone, a job's code must not replace a file that it was given. */
static int look_for_code_name(struct batch_sandbox *sandbox, const struct plan *plan, struct error *err)
{
    const struct process_plan *process = &plan->process;
    if (!process->language || plan->request->filename || process->code_is_outside ||
        (sandbox->setup_files < 0 && !sandbox->files->file_count))
        return 0;
    const char *path = process->argv.items[process->script_index];
    if (strcmp(buffer_text(&sandbox->code_name), path) != 0) {
        int answer = baseline_ask(supervisor_of(sandbox), BASELINE_FIND, path, sandbox->cancel, err);
        if (answer < 0)
            return -1;
        buffer_truncate(&sandbox->code_name, 0);
        buffer_add(&sandbox->code_name, path);
        sandbox->code_name_is_taken = answer != ENOENT;
    }
    return 0;
}

static bool code_must_move(const struct batch_sandbox *sandbox, const struct plan *plan)
{
    const struct process_plan *process = &plan->process;
    return sandbox->code_name_is_taken && process->language && !plan->request->filename &&
           strcmp(buffer_text(&sandbox->code_name), process->argv.items[process->script_index]) == 0;
}

static bool wants_template(const struct batch_sandbox *sandbox, const struct plan *plan)
{
    return sandbox->is_shared && sandbox->template_plan && !sandbox->prepared.python.is_waiting &&
           warm_interpreter_suits(plan) && !code_must_move(sandbox, plan) &&
           sandbox->template_plan->sandbox.seccomp.base != SECCOMP_BASE_STRICT &&
           batch_sandbox_can_take(sandbox, sandbox->template_plan);
}

static int start_template(struct batch_sandbox *sandbox, struct error *err)
{
    struct prepared_sandbox *prepared = &sandbox->prepared;
    struct supervisor *supervisor = supervisor_of(sandbox);
    if (!sandbox->template_in_image.request)
        sandbox->template_in_image = image_apply(&prepared->arena, &prepared->image, sandbox->template_plan);
    prepared->python.template_preloads = sandbox->preloads;
    sandbox->is_saved = false;
    if (sandbox_set_limits(&supervisor->sandbox, &sandbox->template_plan->sandbox.limits, err) < 0)
        return -1;
    int outcome = warm_interpreter_start(&prepared->python, supervisor, &sandbox->template_in_image, &prepared->filter,
                                         sandbox->cancel, &sandbox->warning, err);
    if (supervisor_ran_out_of_memory(supervisor))
        outcome = fail(err, ERROR_SANDBOX_FAILED, "with its preloads it needs more than the batch's %s of memory",
                       LIMIT_TEXT(LIMIT_MEMORY, sandbox->template_plan->sandbox.limits.value[LIMIT_MEMORY]));
    sandbox->template_was_fatal = outcome < 0 && err->code != ERROR_CANCELLED;
    if (sandbox->template_was_fatal)
        error_set(&sandbox->warning, err->code, "Python cannot be started ahead, so each job starts its own: %.900s",
                  err->message);
    if (!prepared->python.is_waiting)
        sandbox->template_plan = NULL;
    return outcome;
}

/* A baseline that the init cannot watch still serves this one job. */
static int save(struct batch_sandbox *sandbox, struct error *err)
{
    int answer = ask(sandbox, BASELINE_SAVE, err);
    sandbox->is_saved = answer == 0;
    uint64_t held = sandbox_memory_held(&supervisor_of(sandbox)->sandbox);
    sandbox->saved_memory = held - MIN(held, sandbox->extra_memory);
    return answer < 0 ? -1 : 0;
}

static int prepare(struct batch_sandbox *sandbox, const struct plan *plan, struct error *err)
{
    const struct warm_interpreter *python = &sandbox->prepared.python;
    if ((!sandbox->is_open && start(sandbox, plan, err) < 0) || (!sandbox->has_files && load_files(sandbox, err) < 0) ||
        look_for_code_name(sandbox, plan, err) < 0 ||
        (wants_template(sandbox, plan) && start_template(sandbox, err) < 0) ||
        (sandbox->is_shared && !sandbox->is_saved && save(sandbox, err) < 0))
        return -1;
    /* Neither the template nor what earlier jobs have left may come out of this job's share. */
    supervisor_of(sandbox)->sandbox.idle_memory = sandbox->bare_memory + (python->is_waiting ? python->own_bytes : 0) +
                                                  roundup(sandbox->extra_memory, EXTRA_MEMORY_STEP);
    return 0;
}

int batch_sandbox_prepare(struct batch_sandbox *sandbox, const struct plan *plan, struct error *err)
{
    if (prepare(sandbox, plan, err) == 0)
        return 0;
    sandbox->is_spent = true;
    if (sandbox->directories && supervisor_ran_out_of_memory(supervisor_of(sandbox)))
        error_set(err, ERROR_TOO_LARGE, "the batch's files need more than the job's %s of memory; raise limits.memory",
                  LIMIT_TEXT(LIMIT_MEMORY, plan->sandbox.limits.value[LIMIT_MEMORY]));
    return -1;
}

void batch_sandbox_run(struct batch_sandbox *sandbox, const struct plan *plan, int64_t began, struct result *result)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct plan placed = *plan;
    struct job_io io = JOB_IO_NONE;
    io.cancel = sandbox->cancel;
    io.files.in_result = true;
    if (code_must_move(sandbox, plan))
        plan_move_code_outside(&arena, &placed.process);
    engine_run_in_batch(&sandbox->prepared, &placed, &io, began, result);
}

int batch_sandbox_export(struct batch_sandbox *sandbox, int file, struct error *err)
{
    CLEANUP(spool_free) struct spool trees = spool_on_file(file, 0);
    struct names directories = list_directories(sandbox);
    struct tree_table table = {0};
    uint64_t most = sandbox->prepared.plan->sandbox.limits.value[LIMIT_DISK] + TAR_MARGIN;
    buffer_append(&trees.tail, &table, sizeof(table));
    sandbox_set_mode(&supervisor_of(sandbox)->sandbox, MODE_SENDING_FILES);
    for (size_t i = 0; i < directories.count; i++) {
        uint64_t before = spool_length(&trees);
        if (baseline_export(supervisor_of(sandbox), directories.items[i], most, &trees, sandbox->cancel, err) < 0)
            return -1;
        table.lengths[i] = spool_length(&trees) - before;
    }
    if (spool_flush(&trees, err) < 0)
        return -1;
    return pwrite(file, &table, sizeof(table), 0) < 0 ? fail_errno(err, "cannot hold them in runtier's state directory")
                                                      : 0;
}

/* The host cannot see how much of a guest's memory is free, and there the guest's own kernel keeps the limit. */
static bool memory_returns(struct batch_sandbox *sandbox)
{
    struct sandbox *own = &supervisor_of(sandbox)->sandbox;
    if (own->class->backend->sets_limits_at_start)
        return true;
    for (int64_t began = clock_now();; clock_back_off(began)) {
        uint64_t held = sandbox_memory_held(own);
        sandbox->extra_memory = held - MIN(held, sandbox->saved_memory);
        if (sandbox->extra_memory <= EXTRA_MEMORY_MAX)
            return true;
        if (clock_now() >= began + MEMORY_PATIENCE)
            return false;
    }
}

void batch_sandbox_restore(struct batch_sandbox *sandbox)
{
    struct supervisor *supervisor = supervisor_of(sandbox);
    struct error ignored;
    bool is_sound = sandbox->is_saved && !supervisor_has_failed(supervisor) && !supervisor->ran_out_of_memory &&
                    broker_is_alive(&supervisor->sandbox.broker);
    int answer = is_sound ? ask(sandbox, BASELINE_RESTORE, &ignored) : -1;
    if (answer == ESTALE && (sandbox->began_empty || sandbox->setup_files >= 0)) {
        /* The job's limits may be too low for the files to be sent again, and then the sandbox is replaced after all.
         */
        answer = load_files(sandbox, &ignored);
    }
    sandbox->is_spent = answer != 0 || !memory_returns(sandbox) || supervisor_ran_out_of_memory(supervisor);
}

void batch_sandbox_close(struct batch_sandbox *sandbox)
{
    if (sandbox->is_open)
        prepared_close(&sandbox->prepared, TEARDOWN_WAIT);
    buffer_free(&sandbox->code_name);
}
