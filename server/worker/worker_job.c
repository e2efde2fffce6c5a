/* A worker's way from an order to a reply, for a job: warm, cold or in a session. */
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/audit/events.h"
#include "runtime/base/files.h"
#include "runtime/policy/exposure.h"
#include "server/keys/results.h"
#include "server/protocol/tree.h"
#include "server/worker/delivery.h"
#include "server/worker/worker.h"

struct job {
    struct request request;
    struct spool body, code;
    struct plan plan;
    struct result result;
    struct kept_result kept;
    bool has_request;
};

static int read_request(struct assignment *assignment, struct job *job, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct request *request = &job->request;
    const struct node *tree;
    struct stat status;
    int file = assignment->fds[ORDER_FD_BODY];
    uint64_t contents = assignment->order.call.number;
    if (fstat(file, &status) < 0 || contents > (uint64_t)status.st_size ||
        (uint64_t)status.st_size - contents > CALL_TREE_MAX)
        return fail(err, ERROR_TOO_LARGE, "the request is too large");
    size_t tree_bytes = (size_t)status.st_size - contents;
    if (pread(file, buffer_reserve(&body, tree_bytes), tree_bytes, (off_t)contents) != (ssize_t)tree_bytes)
        return fail_errno(err, "cannot read the request");
    buffer_commit(&body, tree_bytes);
    job->body = spool_on_file(take_fd(&assignment->fds[ORDER_FD_BODY]), contents);
    request->contents = &job->body;
    if (tree_unpack_map(&request->arena, (const struct buffer[]){assignment->head, body}, 2, &tree, err) < 0)
        return -1;
    /* The monitor judged the head alone, so nothing that it judges may come by the other way. */
    const struct node *head;
    if (tree_unpack_map(&request->arena, &assignment->head, 1, &head, err) < 0)
        return -1;
    for (const char *const *key = HEAD_KEYS; *key; key++)
        if (node_get(tree, *key) && !node_get(head, *key))
            return fail(err, ERROR_INVALID_REQUEST, "%s: the server's front misplaced it", *key);
    if (request_read(request, tree, err) < 0)
        return -1;
    if (request->collect.count && !assignment->order.call.collects)
        return fail(err, ERROR_INVALID_REQUEST, "collect: the server's front did not announce it");
    /* The front can still write to the body, and must not be able to change the code once its hash is in the log. */
    return bytes_are_present(request->code) ? bytes_copy_to(&job->code, &request->code, err) : 0;
}

static int decide(struct post *post, struct assignment *assignment, struct job *job, struct error *err)
{
    const struct error *refusal = post->broken.code != ERROR_NONE ? &post->broken : &assignment->order.refusal;
    job->has_request = read_request(assignment, job, err) == 0;
    if (!job->has_request || request_check(&job->request, err) < 0)
        return -1;
    if (refusal->code != ERROR_NONE) {
        *err = *refusal;
        return -1;
    }
    if (post->session[0])
        return session_plan_job(post, &job->request, &job->plan, err);
    if (engine_plan(&post->engine, &job->plan, post->policy, &job->request, err) < 0)
        return -1;
    if (post->has_sandbox && !prepared_can_serve(&post->prepared, &job->plan))
        post_close_sandbox(post);
    return post->has_sandbox ? 0
                             : exposure_check(post->policy, job->plan.sandbox.role, post->engine.state_path,
                                              &post->engine.mounts, err);
}

static void run(struct post *post, struct assignment *assignment, struct job *job, struct event_stream *events)
{
    struct result *result = &job->result;
    struct error err;
    if (decide(post, assignment, job, &err) < 0 ||
        kept_result_begin(&job->kept, &assignment->fds[ORDER_FD_KEPT_RESULT], &err) < 0) {
        result_fail(result, &err);
        if (post->broken.code == ERROR_NONE)
            audit_refusal(&post->engine.audit, post->policy, job->has_request ? &job->request : NULL, result, &err);
        return;
    }
    const struct language *language = job->plan.process.language;
    bool lasts = post->outline.keeps_variables && language && strcasecmp(language->name, PYTHON_LANGUAGE) == 0;
    struct job_io io = {
        -1,
        {-1, -1},
        {-1, -1},
        assignment->cancel,
        -1,
        {.dir = -1, .in_result = true},
        .watcher = assignment->order.call.streaming ? event_stream_watcher(events) : (struct output_watcher){0},
        .python = lasts ? PYTHON_SESSION : PYTHON_OWN,
    };
    if (post->has_sandbox)
        engine_run_in(&post->prepared, &job->plan, &io, result);
    else
        engine_run(&post->engine, &job->plan, &io, result);
}

/* The monitor's death cancels the job. Whoever retries after a restart should not read that as somebody's choice. */
static void explain_cancellation(const struct post *post, struct job *job)
{
    struct key_record record = job->kept.record;
    struct error err;
    if (!job->kept.usage || job->result.status != STATUS_CANCELLED ||
        poll(&(struct pollfd){post->control, 0, 0}, 1, 0) <= 0)
        return;
    record.state = KEY_INTERRUPTED;
    key_record_explain(&record, &err);
    result_fail(&job->result, &err);
}

void carry_out_job(struct post *post, struct assignment *assignment)
{
    struct job job = {0};
    struct result *result = &job.result;
    struct report *report = &assignment->report;
    struct event_stream events = {{assignment->fds[ORDER_FD_REPLY], post->control}, result};
    job.code.state = &post->engine.state;
    result_use_disk(result, &post->engine.state);
    memcpy(result->id, assignment->order.id, sizeof(result->id));
    run(post, assignment, &job, &events);
    explain_cancellation(post, &job);
    if (post->session[0]) {
        session_take_stock(post, report);
        result->in_session = true;
        result->state_lost |= !report->session_lives;
    }
    report->status = result->status;
    report->http_status = http_status_of(result);
    report->ran = result->runtime_class != NULL;
    report->warm = result->warm;
    if (report->note.code == ERROR_NONE)
        report->note = result->error;

    spool_free(&job.body);
    spool_free(&job.code);
    deliver_result(post, assignment, &events, &job.kept);
    buffer_free(&events.sender.pending);
    result_free(result);
    plan_free(&job.plan);
    request_free(&job.request);
}
