/* A worker's way from an order to a reply, for a job: warm, cold or in a session. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/audit/events.h"
#include "runtime/base/files.h"
#include "runtime/policy/exposure.h"
#include "server/keys/results.h"
#include "server/protocol/packed_result.h"
#include "server/protocol/status_label.h"
#include "server/protocol/tree.h"
#include "server/worker/output_events.h"
#include "server/worker/worker.h"

enum { KEPT_PIECE_BYTES = 1 << 20 };

struct served_job {
    struct request request;
    struct spool body, code;
    struct plan plan;
    struct result result;
    struct kept_result kept;
    bool has_request;
};

static int read_request(struct active_request *active, struct served_job *job, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct request *request = &job->request;
    const struct node *tree;
    struct stat status;
    int file = active->fds[COMMAND_FD_BODY];
    uint64_t contents = active->command.message.contents_bytes;
    if (fstat(file, &status) < 0 || contents > (uint64_t)status.st_size ||
        (uint64_t)status.st_size - contents > REQUEST_TREE_MAX)
        return fail(err, ERROR_TOO_LARGE, "the request is too large");
    size_t tree_bytes = (size_t)status.st_size - contents;
    if (pread(file, buffer_reserve(&body, tree_bytes), tree_bytes, (off_t)contents) != (ssize_t)tree_bytes)
        return fail_errno(err, "cannot read the request");
    buffer_commit(&body, tree_bytes);
    job->body = spool_on_file(take_fd(&active->fds[COMMAND_FD_BODY]), contents);
    request->contents = &job->body;
    if (tree_unpack_map(&request->arena, (const struct buffer[]){active->packed_head, body}, 2, &tree, err) < 0)
        return -1;
    /* The monitor judged the head alone, so nothing that it judges may come by the other way. */
    const struct node *packed_head;
    if (tree_unpack_map(&request->arena, &active->packed_head, 1, &packed_head, err) < 0)
        return -1;
    for (const char *const *key = HEAD_KEYS; *key; key++)
        if (node_get(tree, *key) && !node_get(packed_head, *key))
            return fail(err, ERROR_INVALID_REQUEST, "%s: the server's front misplaced it", *key);
    if (request_read(request, tree, err) < 0)
        return -1;
    if (request->collect.count && !active->command.message.collects)
        return fail(err, ERROR_INVALID_REQUEST, "collect: the server's front did not announce it");
    /* The front can still write to the body, and must not be able to change the code once its hash is in the log. */
    return bytes_are_present(request->code) ? bytes_copy_to(&job->code, &request->code, err) : 0;
}

static int decide(struct worker_state *worker, struct active_request *active, struct served_job *job, struct error *err)
{
    const struct error *refusal = worker->broken.code != ERROR_NONE ? &worker->broken : &active->command.refusal;
    job->has_request = read_request(active, job, err) == 0;
    if (!job->has_request || request_check(&job->request, err) < 0)
        return -1;
    if (refusal->code != ERROR_NONE) {
        *err = *refusal;
        return -1;
    }
    if (worker->session[0])
        return session_plan_job(worker, &job->request, &job->plan, err);
    if (engine_plan(&worker->engine, &job->plan, worker->policy, &job->request, err) < 0)
        return -1;
    if (worker->has_sandbox && !prepared_can_serve(&worker->prepared, &job->plan))
        worker_close_sandbox(worker);
    return worker->has_sandbox ? 0
                               : exposure_check(worker->policy, job->plan.sandbox.role, worker->engine.state_path,
                                                &worker->engine.mounts, err);
}

static void run(struct worker_state *worker, struct active_request *active, struct served_job *job,
                struct output_events *events)
{
    struct result *result = &job->result;
    struct error err;
    if (decide(worker, active, job, &err) < 0 ||
        kept_result_begin(&job->kept, &active->fds[COMMAND_FD_KEPT_RESULT], &err) < 0) {
        result_fail(result, &err);
        if (worker->broken.code == ERROR_NONE)
            audit_refusal(&worker->engine.audit, worker->policy, job->has_request ? &job->request : NULL, result, &err);
        return;
    }
    const struct language *language = job->plan.process.language;
    bool lasts = worker->head.keeps_variables && language && strcasecmp(language->name, PYTHON_LANGUAGE) == 0;
    struct job_io io = {
        -1,
        {-1, -1},
        {-1, -1},
        active->cancel,
        -1,
        {.dir = -1, .in_result = true},
        .watcher = active->command.message.streaming ? output_events_watcher(events) : (struct output_watcher){0},
        .interpreter = lasts ? INTERPRETER_SESSION : INTERPRETER_NONE,
    };
    if (worker->session[0]) {
        struct execution execution;
        execution_begin(&execution, &worker->prepared, &job->plan, &io, result);
        supervisor_run(&worker->prepared.supervisor, &execution.job.operation);
        execution_end(&execution);
    } else if (worker->has_sandbox)
        engine_run_in_member(&worker->prepared, &job->plan, &io, result);
    else
        engine_run(&worker->engine, &job->plan, &io, result);
}

/* The monitor's death cancels the job. Whoever retries after a restart should not read that as somebody's choice. */
static void explain_cancellation(const struct worker_state *worker, struct served_job *job)
{
    struct key_record record = job->kept.record;
    struct error err;
    if (!job->kept.usage || job->result.status != STATUS_CANCELLED ||
        poll(&(struct pollfd){worker->control, 0, 0}, 1, 0) <= 0)
        return;
    record.state = KEY_INTERRUPTED;
    key_record_explain(&record, &err);
    result_fail(&job->result, &err);
}

struct keeping {
    struct kept_result *kept;
    struct buffer pending;
};

static void append_to_kept(void *context, const char *bytes, size_t length)
{
    struct keeping *keeping = context;
    buffer_append(&keeping->pending, bytes, length);
    if (keeping->pending.length < KEPT_PIECE_BYTES)
        return;
    kept_result_append(keeping->kept, keeping->pending.data, keeping->pending.length);
    buffer_truncate(&keeping->pending, 0);
}

static void keep_result(struct served_job *job, const struct worker_report *report)
{
    struct keeping keeping = {.kept = &job->kept};
    result_pack_whole(&job->result, append_to_kept, &keeping);
    kept_result_append(&job->kept, keeping.pending.data, keeping.pending.length);
    kept_result_commit(&job->kept, status_label(report->failure), report->ran);
    buffer_free(&keeping.pending);
}

/* The front gets the result's files, so this never waits for the client. */
static void send_result(const struct worker_state *worker, struct active_request *active, struct result *result)
{
    CLEANUP(packed_result_free) struct packed_result packed;
    int receipt[2] = {-1, -1};
    result_pack(result, &packed);
    if (packed.bytes_in_files && pipe2(receipt, O_CLOEXEC) == 0)
        active->report.unread_bytes = packed.bytes_in_files;
    /* The report goes first, so that the client's next request finds the slot free. */
    active_request_report(worker, active, receipt[0]);
    packed_result_send(active->fds[COMMAND_FD_REPLY], &packed, receipt[1]);
    close_fd(&receipt[0]);
    close_fd(&receipt[1]);
}

void start_job(struct worker_state *worker, struct active_request *active)
{
    struct served_job job = {0};
    struct result *result = &job.result;
    struct worker_report *report = &active->report;
    struct output_events events = {.socket = active->fds[COMMAND_FD_REPLY], .result = result};
    job.code.state = &worker->engine.state;
    result_use_disk(result, &worker->engine.state);
    memcpy(result->id, active->command.id, sizeof(result->id));
    run(worker, active, &job, &events);
    explain_cancellation(worker, &job);
    if (worker->session[0]) {
        session_report_state(worker, report);
        result->in_session = true;
        result->state_lost |= !report->session_lives;
    }
    report->status = result->status;
    report->failure = result_failure(result);
    report->ran = result->runtime_class != NULL;
    report->warm = result->warm;
    if (report->note.code == ERROR_NONE)
        report->note = result->error;

    spool_free(&job.body);
    spool_free(&job.code);
    if (job.kept.usage)
        keep_result(&job, report);
    send_result(worker, active, result);
    result_free(result);
    plan_free(&job.plan);
    request_free(&job.request);
}
