#include "cmd/init/job_namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "cmd/init/init.h"
#include "cmd/init/task_limit.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"

static int namespace = -1;

/*
 * Linux counts all the processes of a namespace, whatever their users, against its owner, up to the RLIMIT_NPROC of the
 * process that made it. It exempts root, so the owner is an id that nothing runs as outside the namespace.
 */
static int become_owner(uint64_t process_limit)
{
    const uint32_t owner = SANDBOX_JOB_ROOT_ID;
    if ((process_limit != UINT64_MAX && lower_rlimit(RLIMIT_NPROC, process_limit, process_limit) < 0) ||
        setresgid(owner, owner, owner) < 0 || setresuid(owner, owner, owner) < 0)
        return -1;
    /* Otherwise the init could not open the namespace. */
    return prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
}

/* `start` is NULL if the init is to own the namespace. The child has the other end of `socket`, and returns 0. */
static pid_t fork_into_namespace(const struct wire_start *start, int *socket)
{
    int ends[2], cause = 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    pid_t pid = fork();
    close_fd(&ends[pid != 0]);
    *socket = ends[pid == 0];
    if (pid == 0) {
        /* gVisor lets a namespace's root open the descriptors of every process in it. */
        close_all_except((const int[]){*socket, task_limit_fd()}, 2);
        if ((start && become_owner(start->process_limit) < 0) || unshare(CLONE_NEWUSER) < 0)
            cause = errno;
        write_all(*socket, &cause, sizeof(cause));
    } else if (pid > 0 && (read_fully(*socket, &cause, sizeof(cause)) < 0 || cause)) {
        init_fail("cannot make a user namespace for the job: %s; `user: image` and `user: root` need the kernel to "
                  "allow one inside the sandbox",
                  strerror(cause ? cause : errno));
    }
    return pid;
}

static int open_of_process(pid_t pid, const char *name, int flags)
{
    AUTO_FREE char *path = xformat("/proc/%d/%s", pid, name);
    return open(path, flags | O_CLOEXEC);
}

static void map_ids(pid_t pid)
{
    AUTO_FREE char *map = xformat("0 %d 1\n1 1 %d\n", SANDBOX_JOB_ROOT_ID, SANDBOX_JOB_ROOT_ID - 1);
    for (const char *const *name = (const char *const[]){"uid_map", "gid_map", NULL}; *name; name++) {
        AUTO_CLOSE int file = open_of_process(pid, *name, O_WRONLY);
        if (file < 0 || write_all(file, map, strlen(map)) < 0)
            init_fail("cannot write the job's %s: %s", *name, strerror(errno));
    }
}

int job_namespace_prepare(const struct wire_start *start)
{
    struct utsname kernel = {0};
    AUTO_CLOSE int socket = -1;
    if (namespace >= 0)
        return 0;
    uname(&kernel);
    if (start->process_limit != UINT64_MAX && strverscmp(kernel.release, "5.14") < 0)
        init_fail("Linux %s cannot keep limits.pids across users; `user: image` and `user: root` need 5.14 here",
                  kernel.release);
    pid_t pid = fork_into_namespace(start, &socket);
    if (pid == 0)
        _exit(read(socket, &(char){0}, 1) != 0);
    if (pid < 0)
        return -1;
    identity_use_job_root();
    map_ids(pid);
    if ((namespace = open_of_process(pid, "ns/user", O_RDONLY)) < 0)
        init_fail("cannot open the job's user namespace: %s", strerror(errno));
    identity_use_own();
    close_fd(&socket);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return 0;
}

int job_namespace_join(void)
{
    if (namespace < 0)
        return 0;
    return seteuid(SANDBOX_JOB_ROOT_ID) < 0 ? -1 : setns(namespace, CLONE_NEWUSER);
}

pid_t job_namespace_start(void (*serve)(int socket), int *socket)
{
    pid_t pid = fork_into_namespace(NULL, socket);
    if (pid == 0) {
        serve(*socket);
        _exit(0);
    }
    if (pid > 0)
        map_ids(pid);
    return pid;
}
