#include "cmd/runtier/remote_cancel.h"

#include <poll.h>
#include <sys/timerfd.h>

#include "runtime/base/files.h"

enum { TIMEOUT_SECONDS = 30, RETRY_MS = 50 };

int cancel_by_key(const struct client_request *call, const char *key, const struct http_reply *reply, struct error *err)
{
    AUTO_BUFFER struct buffer url = {0};
    AUTO_CLOSE int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (timer < 0 || timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = TIMEOUT_SECONDS}, NULL) < 0)
        return fail_errno(err, "cannot cancel the job, which has a key and so may go on");
    buffer_add(&url, "/v1/keys/");
    url_append(&url, key, false);
    struct client_request request = *call;
    request.method = "DELETE";
    request.path = url.data;
    request.body = NULL;
    request.streaming = false;
    request.cancel = timer;
    while (server_call(&request, NULL, err) < 0) {
        if (err->code == ERROR_CANCELLED)
            error_set(err, ERROR_SERVER_UNAVAILABLE, "the server did not answer within %d seconds", TIMEOUT_SECONDS);
        if (err->code != ERROR_NOT_FOUND)
            return fail_as(
                err, ERROR_SERVER_UNAVAILABLE,
                "cannot cancel the job, which has a key and so may go on; run the same command for its result");
        /* Either the job has ended and its reply is coming, or the server has not read its request yet. */
        if (reply->status || poll(&(struct pollfd){reply->fd, POLLIN, 0}, 1, RETRY_MS) > 0)
            break;
    }
    return 0;
}
