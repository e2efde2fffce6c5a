#include "runtime/sandbox/job_verdict.h"

#include <errno.h>
#include <string.h>

static const char *exec_failure_fix(int cause)
{
    switch (cause) {
    case ENOENT:
        return "check its name and that the image has it, and any interpreter on its #! line";
    case EACCES:
        return "it must be a file marked executable";
    case ENOEXEC:
        return "a script needs a #! line";
    case EAGAIN:
        return "limits.pids is used up; end some of the session's processes, or the threads of its kept variables";
    default:
        return "check that the role's seccomp profile allows execve";
    }
}

static void describe_exec_failure(const char *command, int cause, struct error *err)
{
    error_set(err, cause == ENOENT ? ERROR_COMMAND_NOT_FOUND : ERROR_NOT_EXECUTABLE, "cannot run \"%.300s\": %s; %s",
              command, cause == ENOENT ? "command not found" : strerror(cause), exec_failure_fix(cause));
}

static void take_exit(const struct job *job, struct result *result)
{
    int value = (int)job->exit.value;
    switch (job->exit.ending) {
    case ENDED_EXITED:
        result->status = STATUS_EXITED;
        result->exit_code = value;
        break;
    case ENDED_SIGNALED:
        result->status = STATUS_SIGNALED;
        result->signal = value;
        break;
    case ENDED_EXEC_FAILED:
        result->status = STATUS_EXEC_FAILED;
        describe_exec_failure(job->request.process.argv.items[0], value, &result->error);
        break;
    case ENDED_CWD_FAILED:
        result->status = STATUS_EXEC_FAILED;
        error_set(&result->error, ERROR_NOT_EXECUTABLE,
                  "cwd: cannot enter \"%.300s\": %s; make it first, or give another",
                  plan_directory(&job->request.process), strerror(value));
        break;
    case ENDED_DEADLINE:
        result->status = STATUS_TIMEOUT;
        break;
    default:
        result->status = job->stop == STOP_TIMEOUT ? STATUS_TIMEOUT : STATUS_CANCELLED;
    }
}

/* A sandbox that fails once all of a job has come back has not failed that job. */
static bool was_cut_short(const struct job *job)
{
    return !job->has_exited || (job->request.process.collect.count && !job->has_collected);
}

static void choose_status(const struct job *job, struct result *result)
{
    bool sandbox_failed = supervisor_has_failed(job->supervisor) && was_cut_short(job);
    if (job->stop == STOP_MEMORY)
        result->status = STATUS_OUT_OF_MEMORY;
    else if (job->refusal.code != ERROR_NONE)
        result_fail(result, &job->refusal);
    else if (job->output.lost.code != ERROR_NONE)
        result_fail(result, &job->output.lost);
    else if (job->stop == STOP_CANCEL)
        result->status = STATUS_CANCELLED;
    else if (sandbox_failed && (job->has_exited || job->stop == STOP_NONE))
        result_fail(result, &job->supervisor->failure);
    else if (job->has_exited && !(job->is_past_cpu_time && job->exit.ending <= ENDED_SIGNALED))
        take_exit(job, result);
    else
        result->status = STATUS_TIMEOUT;
}

void job_give_verdict(struct job *job)
{
    struct result *result = job->request.result;
    struct error undelivered;
    choose_status(job, result);
    /* These verdicts outrank the sandbox's failure, and an empty list of files would say that the job had made none. */
    if (job->request.process.collect.count && !job->has_collected && supervisor_has_failed(job->supervisor) &&
        (result->status == STATUS_TIMEOUT || result->status == STATUS_OUT_OF_MEMORY))
        error_set(&result->error, ERROR_DELIVERY_FAILED,
                  "the sandbox ended with the job, so the files to collect were lost");
    if (job->has_collected && collector_check(&job->download.collector, &undelivered) < 0 &&
        result->status != STATUS_OUT_OF_MEMORY) {
        error_prefix(&undelivered, undelivered.code,
                     "the job ended (%s, exit code %d), but its files did not all arrive", status_name(result->status),
                     result_exit_code(result));
        result_fail(result, &undelivered);
    }
}
