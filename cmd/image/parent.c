#include "cmd/image/parent.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "runtime/base/sockets.h"

enum { PROGRESS_STEP_BYTES = 1 << 20 };

static struct unpacker_message progress = {TELL_PROGRESS};

static int send_message(const struct unpacker_message *message)
{
    return send(UNPACKER_SOCKET, message, sizeof(*message), MSG_NOSIGNAL) < 0 ? -1 : 0;
}

int parent_request(enum unpacker_message_kind kind, const char *text)
{
    struct unpacker_message request = {kind};
    int refusal = EPIPE, fd;
    snprintf(request.text, sizeof(request.text), "%s", text);
    if (send_message(&request) < 0 || receive_with_fds(UNPACKER_SOCKET, &refusal, sizeof(refusal), &fd, 1) < 0)
        return -1;
    errno = refusal;
    if (refusal)
        return -1;
    return kind == ASK_STORED ? 0 : fd;
}

void progress_begin(const char *activity, uint64_t total)
{
    progress = (struct unpacker_message){TELL_PROGRESS, .total = total};
    snprintf(progress.text, sizeof(progress.text), "%s", activity);
    send_message(&progress);
}

void progress_add(uint64_t bytes)
{
    uint64_t step = progress.done / PROGRESS_STEP_BYTES;
    progress.done += bytes;
    if (progress.done / PROGRESS_STEP_BYTES != step)
        send_message(&progress);
}

void parent_report_failure(const struct error *err)
{
    struct unpacker_message failure = {TELL_FAILURE, err->code};
    memcpy(failure.text, err->message, sizeof(failure.text));
    send_message(&failure);
}
