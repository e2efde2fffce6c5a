#include "cmd/image/parent.h"

#include <errno.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

enum { PROGRESS_STEP_BYTES = 1 << 20 };

static struct message progress = {TELL_PROGRESS};

static int tell(const struct message *message)
{
    return send(UNPACKER_SOCKET, message, sizeof(*message), MSG_NOSIGNAL) < 0 ? -1 : 0;
}

int parent_ask(enum message_kind kind, const char *text)
{
    struct message question = {kind};
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    int refusal = EPIPE, fd = 0;
    struct msghdr answer = {.msg_iov = &(struct iovec){&refusal, sizeof(refusal)},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof(control)};
    snprintf(question.text, sizeof(question.text), "%s", text);
    if (tell(&question) < 0 || recvmsg(UNPACKER_SOCKET, &answer, 0) < 0)
        return -1;
    if (CMSG_FIRSTHDR(&answer))
        memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&answer)), sizeof(fd));
    errno = refusal;
    return refusal ? -1 : fd;
}

void progress_begin(const char *activity, uint64_t total)
{
    progress = (struct message){TELL_PROGRESS, .total = total};
    snprintf(progress.text, sizeof(progress.text), "%s", activity);
    tell(&progress);
}

void progress_add(uint64_t bytes)
{
    uint64_t step = progress.done / PROGRESS_STEP_BYTES;
    progress.done += bytes;
    if (progress.done / PROGRESS_STEP_BYTES != step)
        tell(&progress);
}

void parent_tell_failure(const struct error *err)
{
    struct message failure = {TELL_FAILURE, err->code};
    memcpy(failure.text, err->message, sizeof(failure.text));
    tell(&failure);
}
