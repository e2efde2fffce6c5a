#include "seccomp/networked.h"

#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/socket.h>

#include "runtime/base/memory.h"

#define REFUSE SCMP_ACT_ERRNO(EPERM)

static int deny_calls(scmp_filter_ctx filter)
{
    static const char *const calls[] = {
        "execve",
        "execveat",
        "ptrace",
        "process_vm_readv",
        "process_vm_writev",
        "pidfd_getfd",
        "mount",
        "umount2",
        "pivot_root",
        "chroot",
        "fsopen",
        "fsconfig",
        "fsmount",
        "fspick",
        "move_mount",
        "open_tree",
        "mount_setattr",
        "unshare",
        "setns",
        "listen",
        "bpf",
        "perf_event_open",
        "userfaultfd",
        "io_uring_setup",
        "keyctl",
        "add_key",
        "request_key",
        "personality",
        "vmsplice",
    };
    int outcome = 0;
    for (size_t i = 0; outcome == 0 && i < COUNT_OF(calls); i++)
        outcome = seccomp_rule_add(filter, REFUSE, seccomp_syscall_resolve_name(calls[i]), 0);
    return outcome;
}

static int deny_new_namespaces(scmp_filter_ctx filter)
{
    static const scmp_datum_t flags[] = {CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWNET,   CLONE_NEWPID,
                                         CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP};
    /* A filter cannot read clone3's flags. With this errno the C library uses clone. */
    int outcome = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    for (size_t i = 0; outcome == 0 && i < COUNT_OF(flags); i++)
        outcome = seccomp_rule_add(filter, REFUSE, SCMP_SYS(clone), 1, SCMP_A0(SCMP_CMP_MASKED_EQ, flags[i], flags[i]));
    return outcome;
}

static int deny_unusual_sockets(scmp_filter_ctx filter)
{
    int outcome = seccomp_rule_add(filter, REFUSE, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
    for (scmp_datum_t family = AF_INET + 1; outcome == 0 && family < AF_NETLINK; family++)
        if (family != AF_INET6)
            outcome = seccomp_rule_add(filter, REFUSE, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_EQ, family));
    return outcome;
}

int confine_networked(struct error *err)
{
    static int (*const parts[])(scmp_filter_ctx) = {deny_calls, deny_new_namespaces, deny_unusual_sockets};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int outcome = filter ? 0 : -ENOMEM;
    for (size_t i = 0; outcome == 0 && i < COUNT_OF(parts); i++)
        outcome = parts[i](filter);
    if (outcome == 0)
        outcome = seccomp_load(filter);
    seccomp_release(filter);
    errno = -outcome;
    return outcome < 0 ? fail_errno(err, "cannot load a seccomp filter") : 0;
}
