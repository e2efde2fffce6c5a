#include "runtime/audit/forward.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

#include "runtime/base/files.h"

static int connect_as(const char *path, int type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const struct timeval timeout = {.tv_sec = 2};
    if (strlen(path) >= sizeof(address.sun_path)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(address.sun_path, path, strlen(path));
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return take_fd(&fd);
}

static int connect_to(const char *path, int *type)
{
    int fd = connect_as(path, *type = SOCK_DGRAM);
    return fd < 0 && errno == EPROTOTYPE ? connect_as(path, *type = SOCK_STREAM) : fd;
}

static bool is_forbidden(const char *path)
{
    AUTO_CLOSE int fd = path ? connect_to(path, &(int){0}) : -1;
    return path && fd < 0 && (errno == EPERM || errno == EACCES);
}

bool audit_forward_is_forbidden(const struct audit_settings *settings)
{
    return is_forbidden(settings->syslog_socket) || is_forbidden(settings->journald_socket);
}

/* syslog(3) is not used, because it can block for ever and never reports a failure. */
static int send_message(const char *path, const struct buffer *message)
{
    int type;
    AUTO_CLOSE int fd = connect_to(path, &type);
    if (fd < 0)
        return -1;
    /* On a stream, a NUL ends the message. */
    size_t length = message->length + (type == SOCK_STREAM);
    return send(fd, message->data, length, MSG_NOSIGNAL) == (ssize_t)length ? 0 : -1;
}

static int deliver(const char *key, const char *path, const struct buffer *message, struct error *err)
{
    if (send_message(path, message) == 0)
        return 0;
    return fail(err, ERROR_AUDIT_NOT_FORWARDED,
                "cannot send the audit record to %.200s: %s; start the service, or remove audit.%s from the policy",
                path, strerror(errno), key);
}

int audit_forward(const struct audit_log *log, const char *record, struct error *err)
{
    AUTO_BUFFER struct buffer message = {0};
    if (log->settings.syslog_socket) {
        buffer_format(&message, "<%d>runtier: %s", LOG_AUTHPRIV | LOG_INFO, record);
        if (deliver("syslog", log->settings.syslog_socket, &message, err) < 0)
            return -1;
    }
    if (!log->settings.journald_socket)
        return 0;
    buffer_truncate(&message, 0);
    buffer_format(&message, "SYSLOG_IDENTIFIER=runtier\nSYSLOG_FACILITY=%d\nPRIORITY=%d\nMESSAGE=%s\n",
                  LOG_FAC(LOG_AUTHPRIV), LOG_INFO, record);
    return deliver("journald", log->settings.journald_socket, &message, err);
}
