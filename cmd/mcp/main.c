/*
 * runtier-mcp: the part of `runtier mcp` that parses the client's JSON-RPC and the jobs' results. Before it reads
 * either, it gives up root and access to everything but its four descriptors.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cmd/mcp/call_queue.h"
#include "cmd/mcp/tools.h"
#include "runtime/wire/layout.h"
#include "seccomp/confine.h"

enum { READ_BYTES = 64 * 1024 };

struct input {
    struct rpc_client client;
    struct buffer line;
    bool too_long, ended;
};

static int take_message(struct call_queue *queue, struct rpc_client *client, const struct node *message,
                        struct batch *batch)
{
    struct buffer *out = batch_replies(batch, &queue->out);
    struct rpc_request request;
    struct error err;
    int code = rpc_read_message(client, message, batch != NULL, &request, &err);
    if (code != 0) {
        rpc_write_error(out, &request, code, err.message);
    } else if (!request.id) {
        if (request.method && strcmp(request.method, "notifications/cancelled") == 0)
            return call_queue_cancel(queue, node_get(request.params, "requestId"));
    } else if (strcmp(request.method, "tools/call") == 0) {
        return call_queue_add(queue, &request, batch);
    } else if (strcmp(request.method, "initialize") == 0 || strcmp(request.method, "server/discover") == 0) {
        rpc_write_server_info(out, &request);
    } else if (strcmp(request.method, "tools/list") == 0) {
        struct json json = rpc_result_begin(out, &request);
        rpc_write_cache_hints(&json, &request);
        tools_write_list(&json, queue->settings);
        rpc_result_end(&json, out);
    } else if (strcmp(request.method, "ping") == 0) {
        struct json json = rpc_result_begin(out, &request);
        rpc_result_end(&json, out);
    } else {
        error_set(&err, ERROR_INVALID_REQUEST, "unknown method \"%.100s\"; this server has only tools", request.method);
        rpc_write_error(out, &request, RPC_UNKNOWN_METHOD, err.message);
    }
    return 0;
}

static int take_line(struct call_queue *queue, struct rpc_client *client, struct buffer *line)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *root;
    struct rpc_request whole;
    struct error err;
    if (strspn(buffer_text(line), " \t\r") == line->length)
        return 0;
    int code = rpc_parse_line(client, &arena, line, &root, &whole, &err);
    if (code != 0) {
        rpc_write_error(&queue->out, &whole, code, err.message);
        return 0;
    }
    if (root->kind != NODE_LIST)
        return take_message(queue, client, root, NULL);
    struct batch *batch = batch_begin();
    int outcome = 0;
    for (size_t i = 0; i < root->count && outcome == 0; i++)
        outcome = take_message(queue, client, root->members[i].value, batch);
    batch_release(batch, &queue->out);
    return outcome;
}

static int end_line(struct call_queue *queue, struct input *input)
{
    int outcome = input->too_long ? 0 : take_line(queue, &input->client, &input->line);
    if (input->too_long)
        rpc_write_error(&queue->out, &(struct rpc_request){.revision = input->client.latest}, RPC_INVALID_REQUEST,
                        "the message is longer than the maximum of 32Mi");
    buffer_free(&input->line);
    input->too_long = false;
    return outcome;
}

static int take_input(struct call_queue *queue, struct input *input)
{
    static char bytes[READ_BYTES];
    ssize_t got = read(STDIN_FILENO, bytes, sizeof(bytes));
    input->ended = got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN);
    for (const char *at = bytes, *stop = bytes + MAX(got, 0); at < stop;) {
        const char *end = memchr(at, '\n', (size_t)(stop - at));
        size_t length = (size_t)((end ? end : stop) - at);
        input->too_long |= input->line.length + length > TOOL_MESSAGE_MAX;
        if (!input->too_long)
            buffer_append(&input->line, at, length);
        if (end && end_line(queue, input) < 0)
            return -1;
        at = end ? end + 1 : stop;
    }
    return input->ended ? end_line(queue, input) : 0;
}

static int flush(struct buffer *out)
{
    for (size_t sent = 0; sent < out->length;) {
        ssize_t taken = write(STDOUT_FILENO, out->data + sent, out->length - sent);
        if (taken < 0 && errno == EAGAIN)
            poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, -1);
        else if (taken < 0 && errno != EINTR)
            return -1;
        sent += (size_t)MAX(taken, 0);
    }
    buffer_free(out);
    return 0;
}

/* Calls received before stdin closed are still answered, as long as stdout has a reader. */
static void serve(struct call_queue *queue)
{
    struct input input = {0};
    while (!input.ended || queue->first) {
        struct pollfd watched[] = {
            {input.ended ? -1 : STDIN_FILENO, POLLIN, 0}, {TOOL_CHANNEL_FD, POLLIN, 0}, {STDOUT_FILENO, 0, 0}};
        if (poll(watched, COUNT_OF(watched), -1) < 0)
            continue;
        if (watched[2].revents || (watched[1].revents && call_queue_take_answer(queue) < 0) ||
            (watched[0].revents && take_input(queue, &input) < 0) || flush(&queue->out) < 0)
            break;
    }
    buffer_free(&input.line);
}

int main(int argc, char **argv)
{
    static struct arena arena;
    static struct buffer settings;
    static struct call_queue queue;
    struct tool_answer first;
    struct error err;
    if (argc != 2 || tool_receive(TOOL_CHANNEL_FD, &first, sizeof(first), TOOL_MESSAGE_MAX, &settings) < 0) {
        fputs("runtier-mcp is started by `runtier mcp`\n", stderr);
        return EXIT_CANNOT_RUN;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, SIG_DFL);
    if (confine_in_place(&err) < 0 || json_parse(&arena, &settings, &queue.settings, &err) < 0) {
        fprintf(stderr, "runtier: %s\n", err.message);
        return EXIT_CANNOT_RUN;
    }
    queue.needs_image_scan = strcmp(argv[1], "joined") == 0;
    serve(&queue);
    _exit(0);
}
