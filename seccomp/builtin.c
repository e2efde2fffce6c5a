#include "seccomp/builtin.h"

#include <errno.h>
#include <linux/netlink.h>
#include <linux/sched.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/socket.h>

/* The calls that an unprivileged program needs for its own files, memory, threads and descriptors. */
static const char *const allowed[] = {
    /* files */
    "access chdir chmod chown creat faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown "
    "fchownat fdatasync flock fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 lchown link linkat "
    "lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 readahead readlink readlinkat rename renameat "
    "renameat2 rmdir stat statfs statx symlink symlinkat sync_file_range truncate umask unlink unlinkat utime "
    "utimensat utimes",
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr "
    "removexattr setxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch",
    /* descriptors */
    "close close_range copy_file_range dup dup2 dup3 fcntl ioctl lseek pipe pipe2 pread64 preadv preadv2 pwrite64 "
    "pwritev pwritev2 read readv sendfile splice tee write writev io_cancel io_destroy io_getevents io_setup io_submit",
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 poll ppoll pselect6 "
    "select signalfd signalfd4 timerfd_create timerfd_gettime timerfd_settime",
    /* memory */
    "brk get_mempolicy madvise map_shadow_stack membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect "
    "mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect",
    /* its own process and threads */
    "arch_prctl execve execveat exit exit_group futex futex_requeue futex_wait futex_waitv futex_wake get_robust_list "
    "getpgid getpgrp getpid getppid getsid gettid pidfd_open pidfd_send_signal prctl rseq set_robust_list "
    "set_tid_address setpgid setsid wait4 waitid",
    "getcpu getpriority getrlimit getrusage ioprio_get ioprio_set prlimit64 sched_get_priority_max "
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield setpriority setrlimit",
    /* user and group ids, which only a job's root can change, and further self-confinement */
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid setgroups "
    "setregid setresgid setresuid setreuid setuid landlock_add_rule landlock_create_ruleset landlock_restrict_self "
    "seccomp",
    /* signals and time */
    "kill pause restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend "
    "rt_sigtimedwait rt_tgsigqueueinfo sigaltstack tgkill tkill",
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time timer_create "
    "timer_delete timer_getoverrun timer_gettime timer_settime times getrandom sysinfo uname",
    /* using sockets; creating them has rules of its own below */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg "
    "sendto setsockopt shutdown",
    /* System V and POSIX IPC, in the sandbox's own namespace */
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget "
    "semop semtimedop shmat shmctl shmdt shmget",
    NULL,
};

/* These fail with EPERM, as they would without privilege. A call that is in neither list fails with ENOSYS. */
static const char *const forbidden[] = {
    "acct add_key adjtimex bpf chroot clock_adjtime clock_settime delete_module fanotify_init fanotify_mark "
    "finit_module fsconfig fsmount fsopen fspick init_module ioperm iopl kcmp kexec_file_load kexec_load keyctl mbind "
    "migrate_pages modify_ldt mount mount_setattr move_mount move_pages name_to_handle_at open_by_handle_at open_tree "
    "perf_event_open pidfd_getfd pivot_root process_madvise process_vm_readv process_vm_writev ptrace quotactl reboot "
    "request_key set_mempolicy setdomainname sethostname setns settimeofday swapoff swapon syslog umount2 unshare "
    "userfaultfd vhangup vmsplice",
    NULL,
};

struct builder {
    struct arena *arena;
    struct seccomp_profile *profile;
};

static struct seccomp_rule *add(struct builder *builder, const char *name, uint32_t action)
{
    struct seccomp_rule *rule = ARENA_PUSH(builder->arena, builder->profile->rules, builder->profile->rule_count);
    *rule = (struct seccomp_rule){.name = name, .action = action};
    return rule;
}

static void add_lists(struct builder *builder, const char *const *lists, uint32_t action)
{
    for (; *lists; lists++) {
        char *words = arena_string(builder->arena, *lists);
        for (const char *name; (name = strsep(&words, " "));)
            add(builder, name, action);
    }
}

/* Adds the condition that an argument's bits under `mask` are `value`. */
static struct seccomp_rule *when(struct seccomp_rule *rule, unsigned argument, uint64_t mask, uint64_t value)
{
    rule->conditions[rule->condition_count++] = mask == UINT64_MAX
                                                    ? (struct scmp_arg_cmp){argument, SCMP_CMP_EQ, value, 0}
                                                    : (struct scmp_arg_cmp){argument, SCMP_CMP_MASKED_EQ, mask, value};
    return rule;
}

static void add_process_rules(struct builder *builder, bool strict)
{
    static const uint64_t namespaces[] = {CLONE_NEWNS,   CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC,
                                          CLONE_NEWUSER, CLONE_NEWPID,    CLONE_NEWNET};
    const uint32_t refuse = SCMP_ACT_ERRNO(EPERM);
    /* A filter cannot read clone3's flags, so it is left to fail with ENOSYS, and the C library falls back to clone. */
    uint64_t any_namespace = 0, required = strict ? CLONE_THREAD : 0;
    for (size_t i = 0; i < COUNT_OF(namespaces); i++) {
        any_namespace |= namespaces[i];
        when(add(builder, "clone", refuse), 0, namespaces[i], namespaces[i]);
    }
    when(add(builder, "clone", SCMP_ACT_ALLOW), 0, any_namespace | required, required);
    if (strict)
        when(add(builder, "clone", refuse), 0, CLONE_THREAD, 0);
    add(builder, "fork", strict ? refuse : SCMP_ACT_ALLOW);
    add(builder, "vfork", strict ? refuse : SCMP_ACT_ALLOW);

    static const uint64_t personas[] = {PER_LINUX, ADDR_NO_RANDOMIZE, UINT32_MAX, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(personas); i++)
        when(add(builder, "personality", SCMP_ACT_ALLOW), 0, UINT64_MAX, personas[i]);
}

static void add_socket_rules(struct builder *builder, bool strict)
{
    const uint32_t internet = strict ? SCMP_ACT_ERRNO(EPERM) : SCMP_ACT_ALLOW;
    when(add(builder, "socket", SCMP_ACT_ALLOW), 0, UINT64_MAX, AF_UNIX);
    when(add(builder, "socketpair", SCMP_ACT_ALLOW), 0, UINT64_MAX, AF_UNIX);
    when(add(builder, "socket", internet), 0, UINT64_MAX, AF_INET);
    when(add(builder, "socket", internet), 0, UINT64_MAX, AF_INET6);
    /*
     * The C library lists interfaces through NETLINK_ROUTE. Other families stay denied: vsock, for one, leads out of a
     * network namespace.
     */
    when(when(add(builder, "socket", SCMP_ACT_ALLOW), 0, UINT64_MAX, AF_NETLINK), 2, UINT64_MAX, NETLINK_ROUTE);
    /* useradd and PAM go on without auditing only after the error of a kernel that has none. */
    when(when(add(builder, "socket", SCMP_ACT_ERRNO(EPROTONOSUPPORT)), 0, UINT64_MAX, AF_NETLINK), 2, UINT64_MAX,
         NETLINK_AUDIT);
}

void builtin_profile(struct arena *arena, bool strict, struct seccomp_profile *profile)
{
    *profile =
        (struct seccomp_profile){.name = strict ? "strict" : "default", .default_action = SCMP_ACT_ERRNO(ENOSYS)};
    struct builder builder = {arena, profile};
    add_lists(&builder, allowed, SCMP_ACT_ALLOW);
    add_lists(&builder, forbidden, SCMP_ACT_ERRNO(EPERM));
    add_process_rules(&builder, strict);
    add_socket_rules(&builder, strict);
    /*
     * These would flush the host's disks. The job's own files are in memory, so they can succeed without doing
     * anything.
     */
    add(&builder, "sync", SCMP_ACT_ERRNO(0));
    add(&builder, "syncfs", SCMP_ACT_ERRNO(0));
}
