#include "cmd/init/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "cmd/init/job_namespace.h"
#include "cmd/init/launcher.h"
#include "cmd/init/task_limit.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"

enum { OPEN_FILES = 16384, STACK_BYTES = 8 << 20, CHILDREN_MAX = 2 * LINK_CHANNELS_MAX };

/*
 * The child writes this in memory that it shares with the init until it executes, so it can report a failure even when
 * its filter allows no system call.
 */
struct spawn_failure {
    const char *step; /* that failed before exec, or NULL */
    int cause;
    bool is_in_use;
};

static const char entering_directory[] = "enter the job's directory";

struct child_start {
    const struct spawn *spawn;
    struct names candidates, argv, env; /* the last two end in NULL */
    struct spawn_failure *failure;
};

static int set_limits(const struct wire_start *start)
{
    if (start->process_limit != UINT64_MAX &&
        lower_rlimit(RLIMIT_NPROC, start->process_limit, start->process_limit) < 0)
        return -1;
    /* A real-time process would escape the CPU quota. gVisor has no such thing, and may not know the limit. */
    if (lower_rlimit(RLIMIT_RTPRIO, 0, 0) < 0 && errno != EPERM && errno != EINVAL)
        return -1;
    /* Exactly 1, unlike 0, also keeps the kernel from piping a dump to the host's crash handler. */
    if (lower_rlimit(RLIMIT_CORE, 1, 1) < 0 || lower_rlimit(RLIMIT_STACK, STACK_BYTES, RLIM_INFINITY) < 0)
        return -1;
    return lower_rlimit(RLIMIT_NOFILE, OPEN_FILES, OPEN_FILES);
}

/* Returns the step that failed, or NULL. */
static const char *confine(const struct spawn *spawn)
{
    const struct command *command = spawn->command;
    if (spawn->terminal && terminal_take_control(spawn->terminal, spawn->stdio[0]) < 0)
        return "give the job its terminal";
    if (mark_take(spawn->mark) < 0 || task_limit_enter() < 0)
        return "mark the job's processes";
    for (int fd = 0; fd < 3; fd++)
        if (dup2(spawn->stdio[fd], fd) < 0)
            return "connect the standard streams";
    if (spawn->control && (dup2(spawn->control, SPAWN_CONTROL_FD) < 0 || fcntl(SPAWN_CONTROL_FD, F_SETFD, 0) < 0))
        return "connect the interpreter";
    /* A new session would make the group an orphan, and gVisor hangs up such a group whenever a member is stopped. */
    if (!spawn->terminal && setpgid(0, 0) < 0)
        return "make a process group";
    if (set_limits(&command->start) < 0)
        return "set the resource limits";

    /* Only a preference, so that the init outlives the job when memory runs out. gVisor ignores it. */
    int score = command->start.kernel == KERNEL_USERSPACE ? -1 : open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (score >= 0)
        write_all(score, "1000", 4);

    if (job_namespace_join() < 0 || identity_become(command->account ? command->account : identity_account()) < 0)
        return "become the job's user";
    const char *directory = command->directory ? command->directory : command->workdir;
    if (directory && chdir(directory) < 0)
        return entering_directory;

    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    struct sock_fprog program = {(unsigned short)(command->filter_bytes / sizeof(struct sock_filter)), command->filter};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) < 0)
        return "load the seccomp filter";
    return NULL;
}

static _Noreturn int become_job(void *argument)
{
    const struct child_start *start = argument;
    const char *failed_step = confine(start->spawn);
    int cause = failed_step ? errno : ENOENT;
    for (size_t i = 0; !failed_step && i < start->candidates.count; i++) {
        execve(start->candidates.items[i], (char *const *)start->argv.items, (char *const *)start->env.items);
        if (errno != ENOENT && errno != ENOTDIR)
            cause = errno;
        if (cause != ENOENT && cause != EACCES)
            break;
    }
    start->failure->step = failed_step;
    start->failure->cause = cause;
    _exit(EXIT_NOT_FOUND);
}

/* The job's user must own the pipes, or it could not reopen them as /dev/stdout. */
int spawn_make_pipes(const struct account_ids *owner, int own_ends[3], int job_ends[3])
{
    int cause = 0;
    identity_use_job_user_for(owner);
    for (int stream = 0; stream < 3; stream++) {
        int ends[2] = {-1, -1};
        if (pipe2(ends, O_CLOEXEC) < 0 || fcntl(ends[stream == 0], F_SETFL, O_NONBLOCK) < 0)
            cause = errno;
        own_ends[stream] = ends[stream == 0];
        job_ends[stream] = ends[stream != 0];
    }
    identity_use_own();
    errno = cause;
    return cause ? -1 : 0;
}

/* Where the command may be, by the job's own PATH. */
static struct names list_candidates(struct arena *arena, const struct command *command)
{
    struct names candidates = {0};
    const char *name = command->argv.items[0], *path = command_variable(command, "PATH");
    if (strchr(name, '/') || !path) {
        names_add(arena, &candidates, name);
        return candidates;
    }
    char *search = arena_string(arena, path);
    for (const char *directory; (directory = strsep(&search, ":"));)
        names_add(arena, &candidates, arena_format(arena, "%s/%s", *directory ? directory : ".", name));
    return candidates;
}

static struct names ending_in_null(struct arena *arena, const struct names *names)
{
    struct names copy = names_copy(arena, names);
    names_add(arena, &copy, NULL);
    return copy;
}

static struct spawn_failure *new_failure(bool for_fork)
{
    static struct spawn_failure *tables[2];
    if (!tables[for_fork])
        tables[for_fork] = mmap(NULL, CHILDREN_MAX * sizeof(struct spawn_failure), PROT_READ | PROT_WRITE,
                                MAP_ANONYMOUS | (for_fork ? MAP_SHARED : MAP_PRIVATE), -1, 0);
    for (size_t i = 0; tables[for_fork] != MAP_FAILED && i < CHILDREN_MAX; i++) {
        if (!tables[for_fork][i].is_in_use) {
            tables[for_fork][i] = (struct spawn_failure){.is_in_use = true};
            return &tables[for_fork][i];
        }
    }
    init_fail("the init has no memory to start a process");
}

static struct child_start describe_start(struct arena *arena, const struct spawn *spawn, struct spawn_failure *failure)
{
    return (struct child_start){
        .spawn = spawn,
        .candidates = list_candidates(arena, spawn->command),
        .argv = ending_in_null(arena, &spawn->command->argv),
        .env = ending_in_null(arena, &spawn->command->env),
        .failure = failure,
    };
}

void spawn_become_job(const struct spawn *spawn, struct spawn_failure *failure)
{
    struct arena arena = {0};
    struct child_start start = describe_start(&arena, spawn, failure);
    become_job(&start);
}

/* Returns the child's pid. Sets errno. */
static pid_t start_child(const struct spawn *spawn, struct spawn_failure *failure, bool forks)
{
    static alignas(16) char stack[64 * 1024];
    CLEANUP(arena_free) struct arena arena = {0};
    const struct wire_start *settings = &spawn->command->start;
    if (identity_is_nested() && settings->kernel == KERNEL_USERSPACE) {
        if (task_limit_admits(settings))
            return launcher_spawn(spawn, failure);
        errno = EAGAIN;
        return -1;
    }
    if (identity_is_nested() && job_namespace_prepare(settings) < 0)
        return -1;
    struct child_start start = describe_start(&arena, spawn, failure);
    return clone(become_job, stack + sizeof(stack), forks ? SIGCHLD : CLONE_VM | CLONE_VFORK | SIGCHLD, &start);
}

void spawn_child(struct child *child, const struct spawn *spawn)
{
    /*
     * Sharing the init's memory until exec spares gVisor an address space. It is safe only while no other process
     * runs: one of the job's user could stop the child, and with it the init.
     */
    bool forks = children_exist() || spawn->terminal || identity_is_nested();
    *child = (struct child){.failure = new_failure(forks)};
    pid_t pid = start_child(spawn, child->failure, forks);
    if (pid > 0) {
        child_watch(child, pid);
        return;
    }
    child->failure->cause = errno;
    child->has_exited = true;
}

bool spawn_has_failed(const struct child *child)
{
    return child->failure && child->failure->cause;
}

int spawn_take_failure(struct child *child, enum job_ending *ending)
{
    if (!child->failure)
        return 0;
    struct spawn_failure failure = *child->failure;
    child->failure->is_in_use = false;
    child->failure = NULL;
    if (ending)
        *ending = failure.step == entering_directory ? ENDED_CWD_FAILED : ENDED_EXEC_FAILED;
    /* The process limit can also show when the child changes its user. That is the job's failure, not the sandbox's. */
    if (failure.step && failure.step != entering_directory && failure.cause != EAGAIN)
        init_fail("cannot %s: %s", failure.step, strerror(failure.cause));
    return failure.cause;
}
