#include "cmd/front/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "runtime/base/files.h"
#include "runtime/base/json.h"
#include "runtime/base/sockets.h"
#include "runtime/serving/tree.h"

enum { MONITOR_PATIENCE_MS = 30000 };

static int send_call(const struct call *call, const char *head, size_t head_length, int body)
{
    AUTO_BUFFER struct buffer message = {0};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) < 0)
        return -1;
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    const int fds[CALL_FD_COUNT] = {[CALL_FD_REPLY] = theirs, [CALL_FD_BODY] = body};
    buffer_append(&message, call, sizeof(*call));
    buffer_append(&message, head, head_length);
    while (send_with_fds(FRONT_CHANNEL_FD, message.data, message.length, fds, body < 0 ? 1 : 2) < 0)
        if (errno != EAGAIN || poll(&(struct pollfd){FRONT_CHANNEL_FD, POLLOUT, 0}, 1, MONITOR_PATIENCE_MS) <= 0)
            return -1;
    return take_fd(&ours);
}

int call_plainly(const struct call *call)
{
    return send_call(call, NULL, 0, -1);
}

int call_to_refuse(struct call *call, const struct error *fault)
{
    call->operation = OPERATION_REFUSE;
    call->number = fault->code;
    return send_call(call, fault->message, strlen(fault->message), -1);
}

static int split_request(struct call *call, struct buffer *text, struct buffer *head, struct buffer *body,
                         struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *tree;
    if (text->length == 0 && call->operation == OPERATION_CREATE_SESSION)
        return 0;
    int parsed = json_parse(&arena, text, &tree, err);
    buffer_free(text);
    if (parsed < 0)
        return fail_within(err, "request");
    if (tree->kind != NODE_MAP)
        return fail(err, ERROR_INVALID_REQUEST, "a request is a JSON object, such as {\"argv\": [\"true\"]}");
    if (node_text(tree, "key", NULL))
        call->digest = tree_digest(tree);
    tree_pack_members(head, tree, HEAD_KEYS, true);
    tree_pack_members(call->operation == OPERATION_CREATE_SESSION ? head : body, tree, HEAD_KEYS, false);
    if (head->length > CALL_HEAD_MAX)
        return fail(err, ERROR_TOO_LARGE, "the request's names, limits, network and secrets are more than %d KiB",
                    CALL_HEAD_MAX >> 10);
    return 0;
}

int call_with_json(struct call *call, struct buffer *text)
{
    AUTO_BUFFER struct buffer head = {0}, body = {0};
    struct error fault;
    if (split_request(call, text, &head, &body, &fault) < 0)
        return call_to_refuse(call, &fault);
    AUTO_CLOSE int file = memfd_create("request", MFD_ALLOW_SEALING);
    if (file < 0 || write_all(file, body.data, body.length) < 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_WRITE) < 0)
        return -1;
    return send_call(call, head.data, head.length, file);
}
