#include "backends/local/shim/journal.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <syslog.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"

#define JOURNAL_DIRECTORY "/run/systemd/journal"
#define JOURNAL JOURNAL_DIRECTORY "/socket"

/* What is copied must fit into a pipe, since nobody reads the stderr of a sandbox that waits for a job. */
enum { ENTRY_BYTES_MAX = 256 << 10, COPIED_LINES_MAX = 8, COPIED_LINE_BYTES_MAX = 400 };

struct span {
    const char *start;
    size_t length;
};

int journal_connect(void)
{
    return unix_connect(JOURNAL, SOCK_DGRAM | SOCK_NONBLOCK);
}

/* A field is "NAME=value\n", or "NAME\n", a 64-bit length, the value and "\n". A missing field is returned as empty. */
static struct span find_field(struct span entry, const char *name)
{
    const char *end = entry.start + entry.length;
    for (const char *field = entry.start, *newline; field < end && (newline = memchr(field, '\n', end - field));) {
        const char *equals = memchr(field, '=', newline - field), *name_end = equals ? equals : newline;
        uint64_t length = equals ? (uint64_t)(newline - equals - 1) : 0;
        const char *value = name_end + 1;
        if (!equals) {
            if ((size_t)(end - value) < sizeof(length))
                break;
            memcpy(&length, value, sizeof(length));
            length = le64toh(length);
            value += sizeof(length);
        }
        if (length >= (uint64_t)(end - value))
            break;
        if ((size_t)(name_end - field) == strlen(name) && memcmp(field, name, strlen(name)) == 0)
            return (struct span){value, length};
        field = value + length + 1;
    }
    return (struct span){"", 0};
}

static bool begins(struct span text, const char *prefix)
{
    return text.length >= strlen(prefix) && memcmp(text.start, prefix, strlen(prefix)) == 0;
}

/* runtime-rs logs QEMU's fatal messages only at the level of information. */
static bool reports_failure(struct span priority, struct span message)
{
    return (priority.length == 1 && priority.start[0] <= '0' + LOG_ERR) ||
           (begins(message, "qemu stderr: ") && !memmem(message.start, message.length, "warning:", strlen("warning:")));
}

static _Noreturn void relay(int listener, int host)
{
    static char bytes[ENTRY_BYTES_MAX];
    int copied = 0;
    for (ssize_t got; (got = TEMP_FAILURE_RETRY(recv(listener, bytes, sizeof(bytes), 0))) >= 0;) {
        const struct span entry = {bytes, (size_t)got}, message = find_field(entry, "MESSAGE");
        if (host >= 0)
            send(host, entry.start, entry.length, MSG_NOSIGNAL);
        if (copied == COPIED_LINES_MAX || !reports_failure(find_field(entry, "PRIORITY"), message))
            continue;
        /* A backtrace may follow the first line. */
        const char *newline = memchr(message.start, '\n', message.length);
        size_t length = newline ? (size_t)(newline - message.start) : message.length;
        dprintf(STDERR_FILENO, "%.*s;\n", length < COPIED_LINE_BYTES_MAX ? (int)length : COPIED_LINE_BYTES_MAX,
                message.start);
        copied++;
    }
    _exit(0);
}

void journal_relay_start(int host)
{
    struct error ignored;
    if (make_directories(AT_FDCWD, JOURNAL_DIRECTORY, 0755, &ignored) < 0)
        return;
    AUTO_CLOSE int listener = unix_bind(JOURNAL, SOCK_DGRAM);
    if (listener < 0 || fork() != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close_all_except((const int[]){listener, host, STDERR_FILENO}, 3);
    relay(listener, host);
}
