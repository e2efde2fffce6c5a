/* Closing the descriptors that a process has inherited. */
#include "runtime/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/memory.h"
#include "test/unit/support.h"

SUITE(process);

enum { KEPT = 200, NEVER_OPENED = 250, CLOSED = 300 };

static bool closes_only_what_is_open(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close_range, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NEVER_OPENED, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    int root = open("/", O_PATH);
    if (dup2(root, KEPT) < 0 || dup2(root, CLOSED) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(steps), steps}, 0, 0) < 0)
        return false;
    close_all_except((const int[]){KEPT}, 1);
    return fcntl(root, F_GETFD) < 0 && fcntl(KEPT, F_GETFD) == 0 && fcntl(CLOSED, F_GETFD) < 0;
}

Test(process, without_close_range_only_open_descriptors_are_closed)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(!closes_only_what_is_open());
    cr_assert(waitpid(child, &status, 0) == child && status == 0, "the wait status is %d", status);
}
