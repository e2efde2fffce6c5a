#include "runtime/approval/approval.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "runtime/approval/ask.h"
#include "runtime/approval/describe.h"
#include "runtime/audit/events.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"

enum { READ_BYTES = 64 << 10, TERMINAL_JOBS_MAX = 1000 };

static const char *const answer_names[] = {
    [ANSWER_APPROVED] = "approved", [ANSWER_REFUSED] = "refused",     [ANSWER_FAILED] = "failed",
    [ANSWER_TIMEOUT] = "timeout",   [ANSWER_CANCELLED] = "cancelled",
};

static int too_large(struct error *err)
{
    return fail(err, ERROR_TOO_LARGE, "a job that needs approval can have at most 256 MiB of input and files");
}

static int read_input(struct spool *copies, const struct approval_question *question, struct error *err)
{
    int64_t deadline = clock_now() + (int64_t)question->plan->sandbox.role->approval.timeout_ms * MILLISECOND;
    for (ssize_t got = 1; got != 0;) {
        enum answer interruption;
        if (!ask_wait(question->input, question->cancel, deadline, &interruption))
            return fail(err, interruption == ANSWER_CANCELLED ? ERROR_CANCELLED : ERROR_APPROVAL_DENIED,
                        "approval covers all of stdin, which did not end in time; close it, or use </dev/null");
        got = read(question->input, buffer_reserve(&copies->tail, READ_BYTES), READ_BYTES);
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            got = 0;
        buffer_commit(&copies->tail, got > 0 ? (size_t)got : 0);
        if (spool_length(copies) > REQUEST_BYTES_MAX)
            return too_large(err);
        if (spool_limit_memory(copies, err) < 0)
            return fail_within(err, "stdin");
    }
    return 0;
}

static int copy_file(struct spool *copies, struct input_file *file, struct error *err)
{
    AUTO_BUFFER struct buffer contents = {0};
    if (spool_length(copies) + file->contents.length > REQUEST_BYTES_MAX)
        return too_large(err);
    if (file->host_path) {
        if (read_file(AT_FDCWD, file->host_path, file->contents.length, &contents, err) < 0)
            return -1;
        file->contents = (struct bytes){buffer_text(&contents), contents.length};
        file->host_path = NULL;
    }
    return bytes_copy_to(copies, &file->contents, err) < 0 ? fail_within(err, "files") : 0;
}

static int copy_job(struct approved_job *job, const struct approval_question *question, struct error *err)
{
    const struct plan *plan = question->plan;
    job->request = *plan->request;
    job->plan = *plan;
    job->plan.request = &job->request;
    struct bytes *input = &job->plan.process.input;
    if (!bytes_are_present(*input)) {
        /* A terminal is not read: what is typed there later could not have been approved. */
        if (question->input >= 0 && !isatty(question->input) && read_input(&job->copies, question, err) < 0)
            return -1;
        *input = spool_whole(&job->copies);
    } else if (bytes_copy_to(&job->copies, input, err) < 0) {
        return fail_within(err, "stdin");
    }
    job->plan.process.files = arena_alloc(&job->arena, plan->process.file_count, sizeof(*plan->process.files));
    for (size_t i = 0; i < plan->process.file_count; i++) {
        job->plan.process.files[i] = plan->process.files[i];
        if (copy_file(&job->copies, &job->plan.process.files[i], err) < 0)
            return -1;
    }
    if (plan->process.language)
        job->request.code = job->plan.process.files[0].contents;
    job->digest = describe_digest(&job->plan);
    return 0;
}

static int record(const struct audit_log *audit, const char *id, const struct approved_job *job, enum answer answer,
                  const char *comment, struct error *err)
{
    const struct names *command = &job->plan.sandbox.role->approval.command;
    AUTO_BUFFER struct buffer body = {0};
    struct json json = json_to_buffer(&body, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "event", "approval");
    json_string(&json, "id", id);
    json_string(&json, "role", job->plan.sandbox.role->name);
    audit_write_caller(&json, audit, job->plan.request);
    json_string(&json, "answer", answer_names[answer]);
    json_string(&json, "approver", command->count ? command->items[0] : "terminal");
    json_string(&json, "comment", *comment ? comment : NULL);
    json_string(&json, "job_sha256", job->digest.hex);
    json_object_end(&json);
    json_finish(&json);
    return audit_append(audit, &body, AUDIT_ON_DISK, err);
}

static int ask(struct approved_job *job, const struct approval_question *question, const struct audit_log *audit,
               struct error *err)
{
    const struct role *role = question->plan->sandbox.role;
    bool on_terminal = role->approval.command.count == 0;
    if (on_terminal && !question->may_use_terminal)
        return fail(err, ERROR_APPROVAL_DENIED,
                    "the role %s asks for approval on a terminal, and a server has none; give %sapproval a command",
                    role->name, role->settings.place);
    if (on_terminal && question->batch && question->batch->job_count > TERMINAL_JOBS_MAX)
        return fail(err, ERROR_APPROVAL_DENIED,
                    "a terminal shows at most %d jobs for approval; split the batch, or give %sapproval a command",
                    TERMINAL_JOBS_MAX, role->settings.place);
    if (question->batch) {
        job->plan = *question->plan;
        job->batch = question->batch;
        job->digest = describe_batch_digest(&job->plan, job->batch);
    } else if (copy_job(job, question, err) < 0) {
        return -1;
    }

    AUTO_BUFFER struct buffer comment = {0};
    struct ask_context context = {.id = question->id,
                                  .job = job,
                                  .audit = audit,
                                  .cancel = question->cancel,
                                  .deadline = clock_now() + (int64_t)role->approval.timeout_ms * MILLISECOND,
                                  .comment = &comment};
    enum answer answer = on_terminal ? ask_terminal(&context) : ask_command(&context);
    if (record(audit, question->id, job, answer, buffer_text(&comment), err) < 0)
        return -1;
    if (answer == ANSWER_APPROVED)
        return 0;
    if (answer == ANSWER_TIMEOUT)
        return fail(err, ERROR_APPROVAL_DENIED, "the role %s needs approval, and no answer came within %s", role->name,
                    LIMIT_TEXT(LIMIT_TIMEOUT, role->approval.timeout_ms));
    return fail(err, answer == ANSWER_CANCELLED ? ERROR_CANCELLED : ERROR_APPROVAL_DENIED,
                "the role %s needs approval, which %s%s%s", role->name,
                answer == ANSWER_REFUSED ? "was refused" : "could not be asked for", comment.length ? ": " : "",
                buffer_text(&comment));
}

const struct plan *approval_obtain(struct approved_job *job, const struct approval_question *question,
                                   const struct audit_log *audit, struct error *err)
{
    *job = (struct approved_job){.copies.state = audit->state};
    if (!question->plan->sandbox.role->needs_approval)
        return question->plan;
    return ask(job, question, audit, err) < 0 ? NULL : &job->plan;
}

void approved_job_free(struct approved_job *job)
{
    arena_free(&job->arena);
    spool_free(&job->copies);
}
