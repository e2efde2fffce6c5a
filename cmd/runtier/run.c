/* `runtier run`. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/runtier/cancel.h"
#include "cmd/runtier/decision.h"
#include "cmd/runtier/remote.h"
#include "cmd/runtier/session_processes.h"
#include "cmd/runtier/terminal.h"
#include "cmd/runtier/verbs.h"
#include "runtime/audit/events.h"
#include "runtime/base/files.h"
#include "runtime/base/nonblocking_output.h"
#include "runtime/result/result_writer.h"
#include "runtime/result/wording.h"

enum { SKIPPED_LISTED_MAX = 10 };

static int check_destination(const struct invocation *invocation, const struct request *request, struct error *err)
{
    bool into = option_value(invocation, OPTION_INTO) != NULL;
    if (request->collect.count && !into && !wants_json(invocation))
        return fail(err, ERROR_INVALID_REQUEST, "the collected files would be lost; add --into DIR, or --json");
    if (into && !request->collect.count)
        return fail(err, ERROR_INVALID_REQUEST, "--into would get no files; add --collect GLOB");
    return 0;
}

/* Returns the length of the longest prefix of the path that exists. */
static size_t existing_part(const char *path)
{
    AUTO_FREE char *part = xformat("%s", path);
    while (*part && access(part, F_OK) < 0)
        *(strrchr(part, '/') ? strrchr(part, '/') : part) = '\0';
    return strlen(part);
}

static void remove_empty_beyond(const char *path, size_t existing)
{
    AUTO_FREE char *part = xformat("%s", path);
    while (strlen(part) > existing) {
        rmdir(part);
        *(strrchr(part, '/') ? strrchr(part, '/') : part) = '\0';
    }
}

static int open_destination(const char *path, struct error *err)
{
    mode_t mask = umask(0);
    umask(mask);
    if (make_directories(AT_FDCWD, path, 0777 & ~mask, err) < 0)
        return fail_as(err, ERROR_INVALID_REQUEST, "--into");
    int dir = access(path, W_OK) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return dir < 0 ? fail(err, ERROR_INVALID_REQUEST, "--into: cannot write in %.300s: %s", path, strerror(errno))
                   : dir;
}

/* A job that needs approval gets no typed input, and its approver may need the terminal. */
static void run_here(struct decision *decision, const struct job_io *io, struct result *result)
{
    struct job_io own_io = *io;
    int resizes = -1;
    if (decision->request.tty.columns && io->output[0] >= 0 && !decision->plan.sandbox.role->needs_approval) {
        resizes = own_terminal_hand_over();
        own_io.resizes = &resizes;
    }
    engine_run(&decision->engine, &decision->plan, &own_io, result);
    own_terminal_take_back();
}

/* `answer` is NULL unless a server is to run the job. */
static int execute(const struct invocation *invocation, struct decision *decision, struct job_io *io,
                   struct result *result, const struct node **answer, struct error *err)
{
    size_t existing = io->files.name ? existing_part(io->files.name) : 0;
    if (check_destination(invocation, &decision->request, err) < 0 ||
        (!answer && engine_open(&decision->engine, &decision->policy, err) < 0) ||
        (io->files.name && (io->files.dir = open_destination(io->files.name, err)) < 0))
        return -1;
    io->input = decision->stdin_is_used ? -1 : STDIN_FILENO;
    decision->engine.gives_up_privilege = true;
    if (!answer && io->files.in_result)
        result_use_disk(result, &decision->engine.state);
    if (!answer)
        run_here(decision, io, result);
    else if (remote_run(invocation, &decision->request, decision->is_interactive, io, result, answer, err) < 0)
        result_fail(result, err);
    close_fd(&io->files.dir);
    if (io->files.name && result->status <= STATUS_DENIED)
        remove_empty_beyond(io->files.name, existing);
    return 0;
}

/*
 * Reports a refusal. A failure to audit it is ignored, because the refusal is still the answer that the caller needs.
 */
static void refuse(const struct invocation *invocation, struct decision *decision, struct result *result,
                   const struct error *cause)
{
    struct engine *engine = &decision->engine;
    const struct policy *policy = decision->has_policy ? &decision->policy : NULL;
    struct error ignored;
    result_fail(result, cause);
    if (cancel_is_requested())
        result_fail(result, &(struct error){.code = ERROR_CANCELLED});
    if (decision->has_plan)
        result_describe_plan(result, &decision->plan);
    else if (decision->plan.sandbox.role)
        result->role = decision->plan.sandbox.role->name;

    /* A usage error is not audited, as it is no request. Nor is a state directory created where a job could see it. */
    if (invocation->usage.code != ERROR_NONE ||
        (cause->code == ERROR_PATH_EXPOSED && access(engine->state_path, F_OK) < 0))
        return;
    if (engine->audit.fd >= 0 || (engine->state.fd < 0 && engine_open(engine, policy, &ignored) == 0))
        audit_refusal(&engine->audit, policy, decision->has_request ? &decision->request : NULL, result, &ignored);
}

static void say_verdict(const struct result *result)
{
    AUTO_BUFFER struct buffer line = {0};
    verdict_for_terminal(&line, result);
    if (line.length)
        say("%s", line.data);
}

static void say_losses(const struct result *result)
{
    bool cut[] = {output_cap_is_cut(&result->streams[0].cap), output_cap_is_cut(&result->streams[1].cap)};
    const char *one_stream = cut[0] ? "stdout was" : "stderr was";
    if (cut[0] || cut[1])
        say("%s truncated at %s; see --max-output", cut[0] && cut[1] ? "stdout and stderr were" : one_stream,
            LIMIT_TEXT(LIMIT_OUTPUT, result->limits.value[LIMIT_OUTPUT]));
    uint64_t masked = result->streams[0].masked + result->streams[1].masked;
    if (masked)
        say("the output had %" PRIu64 " %s of a secret, shown as stars", masked,
            masked == 1 ? "occurrence" : "occurrences");
    for (size_t i = 0; i < result->skipped_count && i < SKIPPED_LISTED_MAX; i++)
        say("not collected (%s): %s%s", result->skipped[i].reason, result->skipped[i].path,
            strcmp(result->skipped[i].reason, "directory") == 0 ? "; end the pattern with / for what is in it" : "");
    if (result->skipped_count > SKIPPED_LISTED_MAX)
        say("and %zu more were not collected; --json lists them", result->skipped_count - SKIPPED_LISTED_MAX);
    if (result->error.code == ERROR_DELIVERY_FAILED && result->status != STATUS_ERROR)
        say("%s", result->error.message);
}

static void say_connection_verdicts(const struct connection_log_list *list, const char *what)
{
    for (size_t i = 0, said = 0; i < list->count; i++) {
        const struct connection_log_entry *entry = &list->entries[i];
        bool is_ipv6 = strchr(entry->host, ':') != NULL;
        char port[8] = "";
        if (entry->port)
            snprintf(port, sizeof(port), ":%u", entry->port);
        if (entry->verdict != CONNECTION_ALLOWED && said++ < SKIPPED_LISTED_MAX)
            say("network: %s %s%s%s%s (%s): %s", what, is_ipv6 ? "[" : "", entry->host, is_ipv6 ? "]" : "", port,
                connection_verdict_name(entry->verdict), connection_verdict_advice(entry->verdict));
    }
}

static void say_network(const struct result *result)
{
    if (!result->network)
        return;
    say_connection_verdicts(&result->network->allowed, "failed");
    say_connection_verdicts(&result->network->denied, "denied");
    if (result->network->denied.count > SKIPPED_LISTED_MAX)
        say("network: more were denied; the audit log and --json list them");
    if (result->broker_lost)
        say("network: the broker ended before the job did, which left it without a network");
}

static bool is_shell_script_from_windows(const struct plan *plan)
{
    return plan->process.language && strcmp(plan->process.language->extension, "sh") == 0 &&
           memmem(plan->request->code.data, plan->request->code.length, "\r\n", 2);
}

static void print_result(const struct job_io *io, const struct plan *plan, struct result *result,
                         const struct node *answer)
{
    if (io->files.in_result) {
        cancel_let_writes_finish();
        struct json json = json_to_stream(stdout, JSON_COMPACT);
        if (answer)
            remote_write_result(&json, answer, result);
        else
            result_write(&json, result);
        json_finish(&json);
        putchar('\n');
        return;
    }
    for (int stream = 0; stream < 2; stream++)
        nonblocking_output_flush(io->output[stream], &result->streams[stream].kept.tail, io->cancel);
    const struct output_stream *errors = &result->streams[1];
    if (errors->mid_line && (result->status != STATUS_EXITED || output_cap_is_cut(&errors->cap) || errors->masked ||
                             result->streams[0].masked))
        fputc('\n', stderr);
    say_losses(result);
    say_network(result);
    if (result->status == STATUS_EXITED && result->exit_code != 0 && is_shell_script_from_windows(plan))
        say("the script has CRLF line ends, which a shell does not take; save it with LF");
    if (io->files.name && result->status == STATUS_EXITED && result->file_count + result->skipped_count == 0)
        say("no file matched --collect");
    if (result->state_lost && result->status > STATUS_DENIED)
        say("the session's earlier variables, processes or files in memory did not survive");
    say_verdict(result);
}

int verb_run(struct invocation *invocation)
{
    if (option_value(invocation, OPTION_DETACH))
        return run_detached(invocation);
    bool json = wants_json(invocation);
    struct job_io io = {
        .output = {json ? -1 : STDOUT_FILENO, json ? -1 : STDERR_FILENO},
        .cancel = cancel_watch(),
        .caller = STDOUT_FILENO,
        .may_use_terminal = true,
        .files = {-1, option_value(invocation, OPTION_INTO), option_value(invocation, OPTION_OVERWRITE) != NULL, json},
    };
    CLEANUP(decision_free) struct decision decision;
    CLEANUP(result_free) struct result result;
    struct error err;
    result_begin(&result);
    const struct node *answer = NULL;
    if (option_server(invocation)) {
        decision = (struct decision){.engine = {.state.fd = -1, .audit.fd = -1}};
        if (remote_prepare(&decision.request, invocation, &decision.is_interactive, &err) < 0 ||
            execute(invocation, &decision, &io, &result, &answer, &err) < 0)
            result_fail(&result, cancel_is_requested() ? &(struct error){ERROR_CANCELLED} : &err);
    } else if (decision_make(&decision, invocation, &err) < 0 ||
               execute(invocation, &decision, &io, &result, NULL, &err) < 0) {
        refuse(invocation, &decision, &result, &err);
    }
    print_result(&io, &decision.plan, &result, answer);
    return result_exit_code(&result);
}
