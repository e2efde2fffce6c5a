/* `runtier batch`. */
#include "server/batch/batch.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "backends/table.h"
#include "cmd/runtier/batch_lines.h"
#include "cmd/runtier/cancel.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/policy/exposure.h"
#include "server/client/client.h"
#include "server/protocol/packed_result.h"
#include "server/protocol/request_reader.h"

enum { PIECE_BYTES = 64 << 10 };

struct command {
    const struct invocation *invocation;
    const char *name;
    int input, cancel;
    uint64_t input_bytes;
    struct request_reader reader;
    struct batch_lines lines;
    bool has_lost_stdout;
    struct batch *batch; /* NULL with a server */
};

static int open_input(struct command *command, struct error *err)
{
    const struct names *operands = &command->invocation->operands;
    if (operands->count != 1)
        return fail(err, ERROR_INVALID_REQUEST, "give one file that holds the batch, or - for stdin");
    bool is_stdin = strcmp(operands->items[0], "-") == 0;
    command->name = is_stdin ? "stdin" : operands->items[0];
    command->input = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(command->name, O_RDONLY | O_CLOEXEC);
    if (command->input < 0)
        return fail(err, ERROR_INVALID_REQUEST, "cannot open %.300s: %s", command->name, strerror(errno));
    return 0;
}

/* Appends the input's next piece, or nothing at its end, and gives that to the reader too. */
static int read_piece(struct command *command, struct buffer *out, struct error *err)
{
    if (poll((struct pollfd[]){{command->input, POLLIN, 0}, {command->cancel, POLLIN, 0}}, 2, -1) < 0 ||
        cancel_is_requested())
        return fail(err, ERROR_CANCELLED, "cancelled");
    ssize_t got = read(command->input, buffer_reserve(out, PIECE_BYTES), PIECE_BYTES);
    if (got < 0)
        return fail(err, ERROR_INVALID_REQUEST, "cannot read %.300s: %s", command->name, strerror(errno));
    buffer_commit(out, (size_t)got);
    if ((command->input_bytes += (uint64_t)got) > REQUEST_BYTES_MAX)
        return fail(err, ERROR_TOO_LARGE, "the request is more than the maximum of %d MiB; split the batch",
                    REQUEST_BYTES_MAX >> 20);
    return request_reader_add(&command->reader, out->data, (size_t)got, err);
}

static int read_batch(struct command *command, const struct node **top, struct error *err)
{
    struct request_reader *reader = &command->reader;
    struct batch *batch = command->batch;
    for (size_t got = 1; got;) {
        AUTO_BUFFER struct buffer piece = {0};
        if (read_piece(command, &piece, err) < 0 || spool_limit_memory(&reader->contents, err) < 0)
            return -1;
        got = piece.length;
    }
    if (request_reader_finish(reader, &batch->arena, top, err) < 0)
        return -1;
    batch->request.contents = reader->contents;
    reader->contents = (struct spool){0};
    return 0;
}

static bool finish_line(struct command *command, bool is_written)
{
    command->has_lost_stdout = !is_written || fflush(stdout) != 0;
    if (command->has_lost_stdout)
        batch_lines_lose_stdout(&command->lines, errno);
    else
        batch_lines_show_progress(&command->lines);
    return !command->has_lost_stdout;
}

static enum delivery print_line(void *context, struct event *event)
{
    CLEANUP(result_reader_close) struct result_reader reader = {0};
    struct command *command = context;
    if (event->header.kind == EVENT_END)
        return DELIVERED;
    if (result_reader_open_in_batch(&reader, event) < 0)
        return CALLER_GONE;
    const struct result *result = &reader.result;
    batch_lines_add(&command->lines, &reader.place, result->status, result->exit_code, result->error.message);
    struct json json = json_to_stream(stdout, JSON_COMPACT);
    struct result_writer writer = result_reader_writer(&reader, event, &json);
    while (result_writer_step(&writer))
        continue;
    json_finish(&json);
    return finish_line(command, putchar('\n') >= 0) ? DELIVERED : CALLER_GONE;
}

static void take_cancel(void *context)
{
    struct batch *batch = ((struct command *)context)->batch;
    batch->control = -1;
    batch_stop(batch, &(struct error){ERROR_CANCELLED, "cancelled"});
}

static int open_and_run(struct command *command, struct error *err)
{
    struct batch *batch = command->batch;
    const struct node *top;
    if (read_batch(command, &top, err) < 0 || batch_open(batch, top, &command->reader.jobs, err) < 0 ||
        batch_begin(batch, command->cancel, true, err) < 0) {
        batch_audit_refusal(batch, err);
        return -1;
    }
    command->lines.job_count = batch->request.job_count;
    batch_lines_begin(&command->lines);
    cancel_let_writes_finish();
    batch_run(batch);
    command->lines.has_failed |= batch->caller_is_gone;
    return 0;
}

static int run_here(struct command *command, const char *id, struct error *err)
{
    static const struct batch_hooks hooks = {.deliver = print_line, .take_control = take_cancel};
    static struct batch batch;
    CLEANUP(engine_close) struct engine engine;
    CLEANUP(policy_free) struct policy policy = {0};
    if (engine_survey(&engine, option_state_path(command->invocation), err) < 0 ||
        policy_load(&policy, option_policy_path(command->invocation), backend_table, err) < 0 ||
        exposure_check(&policy, &(struct role){0}, engine.state_path, &engine.mounts, err) < 0)
        return -1;
    engine.is_remote = policy_is_remote(&policy);
    if (engine_open(&engine, &policy, err) < 0)
        return -1;
    command->batch = &batch;
    batch.hooks = &hooks;
    batch.context = command;
    batch.control = command->cancel;
    batch.caller = STDOUT_FILENO;
    batch.config = (struct runner_config){.engine = &engine, .policy = &policy, .id = id, .setup_files = -1};
    command->reader.contents.state = batch.request.index.state = &engine.state;
    int outcome = open_and_run(command, err);
    batch_free(&batch);
    return outcome;
}

/* The reader only counts the jobs here, so what it stores is dropped. */
static int send_piece(void *context, struct buffer *out, struct error *err)
{
    struct command *command = context;
    int outcome = read_piece(command, out, err);
    spool_truncate(&command->reader.contents, 0);
    command->lines.job_count = command->reader.jobs.count;
    return outcome;
}

static int pass_line_on(struct command *command, const char *text, size_t length, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer copy = {0};
    const struct node *line;
    buffer_append(&copy, text, length);
    if (json_parse(&arena, &copy, &line, err) < 0 || !node_get(line, "index"))
        return fail(err, ERROR_SERVER_UNAVAILABLE, "the server's reply has a line that is no result");
    const struct batch_place place = {.index = (int64_t)node_unsigned(node_get(line, "index"), UINT64_MAX),
                                      .warning = node_text(line, "warning", NULL)};
    batch_lines_add(&command->lines, &place, status_named(node_text(line, "status", "")),
                    (int)node_unsigned(node_get(line, "exit_code"), 0),
                    node_text(node_get(line, "error"), "message", ""));
    if (!finish_line(command, fwrite(text, 1, length, stdout) == length))
        return fail(err, ERROR_CANCELLED, "stdout takes no more");
    return 0;
}

static int run_on_server(struct command *command, struct error *err)
{
    CLEANUP(http_close) struct http_reply reply = {.fd = -1};
    const struct client_request call = {.server = option_server(command->invocation),
                                        .method = "POST",
                                        .path = "/v1/batch",
                                        .streaming = true,
                                        .cancel = command->cancel,
                                        .read_body = send_piece,
                                        .body_source = command};
    if (option_value(command->invocation, OPTION_POLICY))
        return fail(err, ERROR_INVALID_REQUEST,
                    "--policy: a server runs jobs under its own policy; remove it, or --socket and --url");
    if (http_begin(&reply, &call, err) < 0)
        return -1;
    if (reply.status != 200)
        return http_read_refusal(&reply, command->cancel, err);
    batch_lines_begin(&command->lines);
    cancel_let_writes_finish();
    for (size_t searched = 0; !reply.ended; searched = reply.body.length) {
        size_t taken = 0;
        int outcome = http_read(&reply, command->cancel, err);
        for (const char *end; reply.body.length > searched &&
                              (end = memchr(reply.body.data + searched, '\n', reply.body.length - searched));
             taken = searched) {
            searched = (size_t)(end + 1 - reply.body.data);
            if (pass_line_on(command, reply.body.data + taken, searched - taken, err) < 0)
                return -1;
        }
        buffer_drop_front(&reply.body, taken);
        if (outcome < 0)
            return -1;
    }
    if (!command->lines.has_failed && command->lines.results != command->lines.job_count)
        return fail(err, ERROR_SERVER_UNAVAILABLE, "the server's reply lacks the results of some jobs");
    return 0;
}

/* As with a server, whatever ends the batch as a whole is a last line without an index. */
static void print_failure(struct command *command, const char *id, const struct error *err)
{
    CLEANUP(event_free) struct event event;
    batch_make_failure_line(&event, id, err);
    if (!command->has_lost_stdout)
        print_line(command, &event);
}

int verb_batch(struct invocation *invocation)
{
    struct command command = {.invocation = invocation, .input = -1, .cancel = cancel_watch(), .reader.is_batch = true};
    char id[RANDOM_ID_LENGTH + 1];
    struct error err;
    random_id(id);
    if (open_input(&command, &err) < 0 ||
        (option_server(invocation) ? run_on_server(&command, &err) : run_here(&command, id, &err)) < 0)
        print_failure(&command, id, &err);
    close_fd(&command.input);
    request_reader_free(&command.reader);
    return batch_lines_end(&command.lines);
}
