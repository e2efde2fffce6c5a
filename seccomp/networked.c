#include "seccomp/networked.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/files.h"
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

static int allow_reading(int ruleset, const char *path)
{
    AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const struct landlock_path_beneath_attr rule = {
        .allowed_access = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR, .parent_fd = directory};
    return directory < 0 ? 0 : (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

/* What is left is for looking up names and checking certificates. */
static int keep_to_system_files(void)
{
    /* Debian 12's headers lack these. */
    enum {
        ABI_WITH_TRUNCATE = 3,
        ABI_WITH_SCOPES = 6,
        FIRST_ACCESSES = (1 << 13) - 1,
        TRUNCATE = 1 << 14,
        SIGNALS = 1 << 1
    };
    static const char *const directories[] = {"/etc",   "/usr",       "/lib",
                                              "/lib64", "/nix/store", "/var/lib/ca-certificates"};
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (abi < 1)
        return 0;
    const struct {
        uint64_t files, network, scopes;
    } attributes = {.files = FIRST_ACCESSES | (abi >= ABI_WITH_TRUNCATE ? TRUNCATE : 0),
                    .scopes = abi >= ABI_WITH_SCOPES ? SIGNALS : 0};
    AUTO_CLOSE int ruleset = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);
    AUTO_FREE char *resolver = realpath("/etc/resolv.conf", NULL);
    if (ruleset < 0 || (resolver && allow_reading(ruleset, dirname(resolver)) < 0))
        return -1;
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        if (allow_reading(ruleset, directories[i]) < 0)
            return -1;
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}

int confine_from_own_user(struct error *err)
{
    if (keep_to_system_files() < 0)
        return fail_errno(err, "cannot give up the user's files");
    /* A server takes whoever connects to its socket as the same user for its operator. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int outcome =
        filter ? seccomp_rule_add(filter, REFUSE, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, AF_UNIX))
               : -ENOMEM;
    if (outcome == 0)
        outcome = seccomp_load(filter);
    seccomp_release(filter);
    errno = -outcome;
    return outcome < 0 ? fail_errno(err, "cannot load a seccomp filter") : 0;
}
