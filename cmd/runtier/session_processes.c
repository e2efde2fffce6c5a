#include "cmd/runtier/session_processes.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cmd/runtier/remote.h"
#include "cmd/runtier/server_command.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/policy/request_write.h"

/* `process` may be NULL. */
static int make_request(struct invocation *invocation, const char *method, const char *session, const char *process,
                        const char *suffix, struct client_request *request, struct error *err)
{
    const char *path = command_path(invocation, "/v1/sessions", session, process ? "/processes" : suffix);
    if (process)
        path = command_path(invocation, path, process, suffix);
    return command_request(invocation, method, path, request, err);
}

enum operands { SESSION_ONLY, PROCESS_IF_GIVEN, PROCESS_TOO };

static int request_from_operands(struct invocation *invocation, enum operands wanted, const char *method,
                                 const char *suffix, struct client_request *request, struct error *err)
{
    const struct names *operands = &invocation->operands;
    if (operands->count < (wanted == PROCESS_TOO ? 3U : 2U))
        return fail(err, ERROR_INVALID_REQUEST, "say which: runtier session %s ID%s", operands->items[0],
                    wanted == PROCESS_TOO ? " PROCESS" : "");
    const char *process = wanted != SESSION_ONLY && operands->count > 2 ? operands->items[2] : NULL;
    return make_request(invocation, method, operands->items[1], process, suffix, request, err);
}

static int start_detached(struct invocation *invocation, const struct node **process, struct error *err)
{
    CLEANUP(request_free) struct request job = {0};
    AUTO_BUFFER struct buffer body = {0};
    struct client_request request;
    const char *session = option_value(invocation, OPTION_SESSION);
    if (invocation->usage.code == ERROR_NONE && !session)
        return fail(err, ERROR_INVALID_REQUEST, "--detach: only a session can keep a process; add --session ID");
    if (remote_prepare(&job, invocation, NULL, err) < 0 || request_write(&body, &job, err) < 0 ||
        make_request(invocation, "POST", session, NULL, "/processes", &request, err) < 0)
        return -1;
    request.body = &body;
    return command_ask(invocation, &request, process, err);
}

int run_detached(struct invocation *invocation)
{
    const struct node *process;
    struct error err;
    if (start_detached(invocation, &process, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (strcmp(node_text(process, "status", ""), "exec_failed") == 0) {
        error_from_result(node_get(process, "result"), &err);
        return report_failure(invocation, &err,
                              err.code == ERROR_COMMAND_NOT_FOUND ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
    }
    if (wants_json(invocation))
        return command_print_json(process);
    puts(PRINTABLE(node_text(process, "id", "")));
    return 0;
}

static void print_process(const struct node *process)
{
    const char *detail = node_text(process, "exit_code", node_text(process, "signal", ""));
    AUTO_FREE char *state = xformat("%s %s", node_text(process, "status", "running"), detail);
    printf("%-24s  %-7s  %-16s  %-24s  %s\n", PRINTABLE(node_text(process, "id", "")),
           PRINTABLE(node_text(process, "pid", "-")), PRINTABLE(state), PRINTABLE(node_text(process, "started", "")),
           PRINTABLE(node_text(process, "command", "")));
}

int session_ps(struct invocation *invocation)
{
    struct client_request request;
    const struct node *answer;
    struct error err;
    if (request_from_operands(invocation, SESSION_ONLY, "GET", "/processes", &request, &err) < 0 ||
        command_ask(invocation, &request, &answer, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (wants_json(invocation))
        return command_print_json(answer);
    const struct node *processes = node_get(answer, "processes");
    printf("%-24s  %-7s  %-16s  %-24s  %s\n", "ID", "PID", "STATE", "STARTED", "COMMAND");
    for (size_t i = 0; processes && i < processes->count; i++)
        print_process(processes->members[i].value);
    return 0;
}

int session_inspect(struct invocation *invocation)
{
    struct client_request request;
    const struct node *answer;
    struct error err;
    if (request_from_operands(invocation, PROCESS_IF_GIVEN, "GET", "", &request, &err) < 0 ||
        command_ask(invocation, &request, &answer, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    return command_print_json(answer);
}

int session_kill(struct invocation *invocation)
{
    AUTO_BUFFER struct buffer body = {0};
    const char *signal = option_value(invocation, OPTION_SIGNAL);
    struct client_request request;
    const struct node *answer;
    struct error err;
    if (request_from_operands(invocation, PROCESS_TOO, signal ? "POST" : "DELETE", signal ? "/signal" : "", &request,
                              &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (signal) {
        struct json json = json_to_buffer(&body, JSON_COMPACT);
        json_object(&json, NULL);
        json_string(&json, "signal", signal);
        json_object_end(&json);
        json_finish(&json);
        request.body = &body;
    }
    if (command_ask(invocation, &request, &answer, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    return wants_json(invocation) ? command_print_json(answer) : 0;
}

static int print_event(struct buffer *line, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *event;
    if (json_parse(&arena, line, &event, err) < 0)
        return fail_as(err, ERROR_SERVER_UNAVAILABLE, "the server's reply");
    const char *kind = node_text(event, "event", "");
    if (strcmp(kind, "dropped") == 0)
        say("%s bytes of output are no longer kept", node_text(event, "bytes", "some"));
    if (strcmp(kind, "output") != 0)
        return 0;
    struct bytes bytes = remote_contents(&arena, event);
    int fd = strcmp(node_text(event, "stream", ""), "stderr") == 0 ? STDERR_FILENO : STDOUT_FILENO;
    return write_all(fd, bytes.data, bytes.length) < 0 ? fail_errno(err, "cannot write the output") : 0;
}

/* With `as_json` the server's lines are printed as they are. */
static int print_lines(struct buffer *body, bool as_json, struct error *err)
{
    size_t taken = 0;
    for (const char *end; taken < body->length && (end = memchr(body->data + taken, '\n', body->length - taken));) {
        AUTO_BUFFER struct buffer line = {0};
        buffer_append(&line, body->data + taken, (size_t)(end + 1 - body->data) - taken);
        taken += line.length;
        if (as_json && write_all(STDOUT_FILENO, line.data, line.length) < 0)
            return fail_errno(err, "cannot write the output");
        if (!as_json && print_event(&line, err) < 0)
            return -1;
    }
    if (taken)
        buffer_drop_front(body, taken);
    return 0;
}

static int print_output(const struct client_request *request, bool as_json, struct error *err)
{
    CLEANUP(http_close) struct http_reply reply;
    if (http_begin(&reply, request, err) < 0)
        return -1;
    if (reply.status != 200)
        return http_read_refusal(&reply, -1, err);
    while (!reply.ended)
        if (http_read(&reply, -1, err) < 0 || print_lines(&reply.body, as_json, err) < 0)
            return -1;
    return 0;
}

int session_logs(struct invocation *invocation)
{
    const char *suffix = option_value(invocation, OPTION_FOLLOW) ? "/output" : "/output?follow=false";
    struct client_request request;
    struct error err;
    if (request_from_operands(invocation, PROCESS_TOO, "GET", suffix, &request, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    /* As with any command, a reader such as `head` may leave early. */
    if (print_output(&request, wants_json(invocation), &err) < 0 && (err.code != ERROR_SYSTEM || errno != EPIPE))
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    return 0;
}
