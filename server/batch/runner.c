#include "server/batch/runner.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/batch_sandbox.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "server/protocol/packed_result.h"

struct runner {
    const struct runner_config *config;
    int socket;
    struct error failure; /* why it can run nothing */
    struct batch_job base, template;
    struct batch_job first; /* the sandbox borrows its plan */
    struct batch_sandbox sandbox;
};

void batch_job_id(char id[RANDOM_ID_LENGTH + 1], const char *batch, int64_t index)
{
    enum { INDEX_DIGITS = 6 };
    _Static_assert(BATCH_JOBS_MAX < 1 << 4 * INDEX_DIGITS, "the digits suffice");
    memcpy(id, batch, RANDOM_ID_LENGTH + 1);
    if (index >= 0)
        snprintf(id + RANDOM_ID_LENGTH - INDEX_DIGITS, INDEX_DIGITS + 1, "%06" PRIx64,
                 (uint64_t)index % BATCH_JOBS_MAX);
}

static int plan_job(const struct runner *runner, struct batch_job *job, int64_t index, struct error *err)
{
    const struct runner_config *config = runner->config;
    if (batch_job_plan(job, config->request, index, config->policy, config->catalog, err) < 0)
        return -1;
    if (job->plan.sandbox.role->needs_approval && !config->is_approved)
        return fail(err, ERROR_APPROVAL_DENIED, "a new policy makes the role %s ask for approval; send the rest again",
                    job->plan.sandbox.role->name);
    return 0;
}

static void send_result(struct runner *runner, struct result *result, bool has_failed_to_start)
{
    struct batch_sandbox *sandbox = &runner->sandbox;
    CLEANUP(packed_result_free) struct packed_result packed = {.kind = EVENT_BATCH_RESULT};
    const struct runner_report report = {.status = (uint8_t)result->status,
                                         .has_succeeded = result->status == STATUS_EXITED && result->exit_code == 0,
                                         .ran = result->runtime_class != NULL,
                                         .warm = result->warm,
                                         .has_failed_to_start = has_failed_to_start};
    memcpy(&packed.number, &report, sizeof(report));
    batch_place_pack(&packed.payload, report.ran ? sandbox->prepared.supervisor.sandbox.id : NULL,
                     sandbox->warning.code != ERROR_NONE ? sandbox->warning.message : NULL);
    sandbox->warning = (struct error){0};
    result_pack(result, &packed);
    /* The parent then finds the socket ended, and does not wait for an answer. */
    if (packed_result_send(runner->socket, &packed, -1) < 0)
        shutdown(runner->socket, SHUT_RDWR);
}

static void refuse(struct runner *runner, const struct batch_job *job, struct result *result, const struct error *err)
{
    const struct runner_config *config = runner->config;
    result_fail(result, err);
    if (runner->failure.code != ERROR_AUDIT_FAILED)
        audit_refusal(&config->engine->audit, config->policy, &job->request, result, &(struct error){0});
    send_result(runner, result, result->status != STATUS_INVALID);
}

static void give_back(const struct runner *runner)
{
    const char *why = runner->sandbox.template_was_fatal ? runner->sandbox.warning.message : "";
    event_send(runner->socket,
               &(struct outgoing_event){.kind = EVENT_DONE, .payload = {.data = why, .length = strlen(why)}});
}

static void pass_files_on(struct runner *runner, struct result *result)
{
    struct error err;
    if (result->status != STATUS_EXITED || result->exit_code != 0 ||
        batch_sandbox_export(&runner->sandbox, runner->config->setup_files, &err) == 0)
        return;
    error_prefix(&err, err.code, "setup ended well, but its files cannot be passed on to the jobs");
    result_fail(result, &err);
}

/* Returns false if the runner can take no further job. */
static bool run_job(struct runner *runner, int64_t index)
{
    CLEANUP(batch_job_free) struct batch_job later = {0};
    CLEANUP(result_free) struct result result = {0};
    struct batch_sandbox *sandbox = &runner->sandbox;
    bool is_first = !sandbox->is_open && !sandbox->is_spent;
    struct batch_job *job = is_first ? &runner->first : &later;
    struct error err = runner->failure;
    int64_t began = clock_now();
    batch_job_free(job);
    batch_job_id(result.id, runner->config->id, index);
    result_use_disk(&result, &sandbox->engine->state);
    sandbox->engine->audit.batch_index = index;
    if (err.code != ERROR_NONE || plan_job(runner, job, index, &err) < 0) {
        refuse(runner, job, &result, &err);
        return true;
    }
    if (is_first) {
        sandbox->expects_more_jobs = index >= 0 && (uint64_t)index + 1 < runner->config->request->job_count;
        sandbox->setup_files = index == BATCH_SETUP ? -1 : runner->config->setup_files;
    }
    if (!batch_sandbox_can_take(sandbox, &job->plan) || batch_sandbox_prepare(sandbox, &job->plan, &err) < 0) {
        if (is_first && !sandbox->template_was_fatal) {
            result_describe_plan(&result, &job->plan);
            refuse(runner, job, &result, &err);
            return true;
        }
        give_back(runner);
        return false;
    }
    batch_sandbox_run(sandbox, &job->plan, began, &result);
    if (index == BATCH_SETUP)
        pass_files_on(runner, &result);
    send_result(runner, &result, result.status == STATUS_ERROR && !result.usage.wall_ns);
    batch_sandbox_restore(sandbox);
    return true;
}

/* The log's lock belongs to the open file, which the runner would otherwise share with its parent. */
static int open_own_log(struct engine *engine, struct error *err)
{
    struct audit_log reopened;
    int outcome = audit_open(&reopened, &engine->state, err);
    engine->audit.fd = reopened.fd;
    return outcome;
}

/* The socket itself is readable when the next job waits too, which cancels nothing. */
static int watch_for_end(int socket, struct error *err)
{
    int set = epoll_create1(EPOLL_CLOEXEC);
    if (set < 0 || epoll_ctl(set, EPOLL_CTL_ADD, socket, &(struct epoll_event){.events = EPOLLRDHUP}) < 0)
        return fail_errno(err, "cannot watch for a cancellation");
    return set;
}

static _Noreturn void serve(const struct runner_config *config, int socket)
{
    static struct runner runner;
    const struct batch_request *request = config->request;
    struct engine *engine = config->engine;
    const int kept[] = {0,
                        1,
                        2,
                        socket,
                        engine->state.fd,
                        config->setup_files,
                        request->contents.has_file ? request->contents.file : -1,
                        request->index.has_file ? request->index.file : -1};
    setsid();
    reset_signals();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    close_all_except(kept, COUNT_OF(kept));
    prctl(PR_SET_NAME, "runtier-runner");
    runner = (struct runner){.config = config, .socket = socket};
    runner.sandbox = (struct batch_sandbox){.engine = engine,
                                            .cancel = watch_for_end(socket, &runner.failure),
                                            .files = &runner.base.plan.process,
                                            .preloads = &request->preloads,
                                            .warning = config->template_failure};
    engine->gives_up_privilege = true;
    if (open_own_log(engine, &runner.failure) == 0 && runner.sandbox.cancel >= 0 &&
        plan_job(&runner, &runner.base, BATCH_BASE, &runner.failure) == 0 &&
        config->template_failure.code == ERROR_NONE &&
        plan_job(&runner, &runner.template, BATCH_TEMPLATE, &(struct error){0}) == 0)
        runner.sandbox.template_plan = &runner.template.plan;
    int64_t index;
    while (TEMP_FAILURE_RETRY(read(socket, &index, sizeof(index))) == (ssize_t)sizeof(index) && run_job(&runner, index))
        continue;
    batch_sandbox_close(&runner.sandbox);
    _exit(0);
}

int runner_start(const struct runner_config *config, pid_t *pid, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot make a socket for a sandbox's supervisor");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    if ((*pid = fork()) == 0)
        serve(config, theirs);
    return *pid < 0 ? fail_errno(err, "cannot start a sandbox's supervisor") : take_fd(&ours);
}
