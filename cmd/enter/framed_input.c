#include "cmd/enter/framed_input.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/wire/entry.h"

int load_filter(const struct sock_fprog *filter)
{
    if (!filter->len)
        return 0;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? -1 : prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter);
}

static _Noreturn void relay(const int ends[2], const struct sock_fprog *filter)
{
    static char chunk[UINT16_MAX];
    /* A signal for the whole process group must not cut the input short. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    close(ends[0]);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    if (load_filter(filter) < 0 || write_all(ends[1], "", 1) < 0)
        _exit(1);
    for (uint16_t length; read_fully(STDIN_FILENO, &length, sizeof(length)) == 0 && length;)
        if (read_fully(STDIN_FILENO, chunk, length) < 0 || write_all(ends[1], chunk, length) < 0)
            break;
    _exit(0);
}

int unframe_input(const struct sock_fprog *filter)
{
    char first;
    int ends[2];
    if (read_fully(STDIN_FILENO, &first, 1) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    /* The child is cloned with no exit signal, so that a wait() in the container's command does not see it. */
    long child = first == ENTRY_INPUT_FOLLOWS ? syscall(SYS_clone, 0, 0, 0, 0, 0) : 1;
    if (child == 0)
        relay(ends, filter);
    close(ends[1]);
    if (child < 0 || (first == ENTRY_INPUT_FOLLOWS && read_fully(ends[0], &first, 1) < 0))
        return -1;
    return dup2(ends[0], STDIN_FILENO) < 0 ? -1 : 0;
}
