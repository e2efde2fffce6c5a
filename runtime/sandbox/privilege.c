#include "runtime/sandbox/privilege.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/files.h"

#if defined(__x86_64__)
#define NATIVE_ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define NATIVE_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

void privilege_need_capability(struct privilege_needs *needs, int capability)
{
    needs->capabilities |= UINT64_C(1) << capability;
}

void privilege_need_writes_beneath(struct privilege_needs *needs, int directory)
{
    if (needs->writable_count == WRITABLE_DIRECTORIES_MAX)
        abort();
    if (directory >= 0)
        needs->writable[needs->writable_count++] = directory;
}

/* Debian 12's headers lack these. Before the version with REFER, Landlock forbade every rename between directories. */
enum { ABI_WITH_REFER = 2, ABI_WITH_TRUNCATE = 3, ABI_WITH_SCOPES = 6 };
enum { ACCESS_REFER = 1 << 13, ACCESS_TRUNCATE = 1 << 14, SCOPE_SIGNAL = 1 << 1 };

struct ruleset_attributes {
    uint64_t files, network, scopes;
};

static int restrict_writes(const struct privilege_needs *needs)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (abi < ABI_WITH_REFER)
        return 0;
    const uint64_t ordinary = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |
                              LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR |
                              LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SYM | ACCESS_REFER |
                              (abi >= ABI_WITH_TRUNCATE ? ACCESS_TRUNCATE : 0);
    const struct ruleset_attributes attributes = {
        .files = ordinary | LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK |
                 LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO,
        .scopes = abi >= ABI_WITH_SCOPES ? SCOPE_SIGNAL : 0,
    };
    AUTO_CLOSE int ruleset = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);
    if (ruleset < 0)
        return -1;
    for (size_t i = 0; i < needs->writable_count; i++) {
        const struct landlock_path_beneath_attr rule = {.allowed_access = ordinary, .parent_fd = needs->writable[i]};
        if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
            return -1;
    }
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}

/* Without CAP_SETPCAP the bounding set cannot shrink, but it only matters to a process that can start a program. */
static int drop_capabilities(uint64_t kept)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    if (sets[0].effective & 1U << CAP_SETPCAP) {
        int bits = prctl(PR_GET_SECUREBITS, 0, 0, 0, 0), locked = (bits & SECURE_ALL_LOCKS) >> 1;
        int wanted = SECBIT_NOROOT | SECBIT_NO_SETUID_FIXUP | SECBIT_NO_CAP_AMBIENT_RAISE;
        if (bits < 0 || prctl(PR_SET_SECUREBITS, bits | (wanted & ~locked) | wanted << 1, 0, 0, 0) < 0)
            return -1;
        int capability = 0;
        while (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0)
            capability++;
        if (errno != EINVAL)
            return -1;
    }
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        uint32_t half = sets[i].permitted & (uint32_t)(kept >> 32 * i);
        sets[i] = (struct __user_cap_data_struct){.effective = half, .permitted = half};
    }
    return (int)syscall(SYS_capset, &header, sets);
}

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSE(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
/* Runs the next `length` instructions only if the loaded value passes the test. */
#define IF(test, value, length) BPF_JUMP(BPF_JMP | (test) | BPF_K, (value), 0, (length))
#define UNLESS(test, value, length) BPF_JUMP(BPF_JMP | (test) | BPF_K, (value), (length), 0)
#define DENY(call) IF(BPF_JEQ, SYS_##call, 1), REFUSE(EPERM)

/* The program is written out, since having libseccomp compile it would add to every job's start. */
static int load_filter(bool unix_streams)
{
    enum { SOCKET_TYPE_MASK = 0xF, X32_BIT = 0x40000000 };
    const uint32_t namespaces =
        CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
    /* clang-format off */
    struct sock_filter program[] = {
        LOAD(arch), UNLESS(BPF_JEQ, NATIVE_ARCHITECTURE, 1), REFUSE(EPERM),
        LOAD(nr), IF(BPF_JGE, X32_BIT, 1), REFUSE(EPERM),

        DENY(execve), DENY(execveat),
        DENY(ptrace), DENY(process_vm_readv), DENY(process_vm_writev), DENY(pidfd_getfd), DENY(perf_event_open),
        DENY(mount), DENY(umount2), DENY(pivot_root), DENY(chroot), DENY(fsopen), DENY(fsconfig), DENY(fsmount),
        DENY(fspick), DENY(move_mount), DENY(open_tree), DENY(mount_setattr), DENY(open_by_handle_at),
        DENY(unshare), DENY(setns),
        DENY(init_module), DENY(finit_module), DENY(delete_module), DENY(kexec_load), DENY(kexec_file_load), DENY(bpf),
        DENY(io_uring_setup), DENY(userfaultfd), DENY(keyctl), DENY(add_key), DENY(request_key),
        DENY(bind), DENY(listen),

        /* A filter cannot read clone3's flags. With this errno the C library uses clone. */
        IF(BPF_JEQ, SYS_clone3, 1), REFUSE(ENOSYS),
        IF(BPF_JEQ, SYS_clone, 4), LOAD(args[0]), IF(BPF_JSET, namespaces, 1), REFUSE(EPERM), ALLOW,
        /* This would type into the caller's shell. */
        IF(BPF_JEQ, SYS_ioctl, 4), LOAD(args[1]), IF(BPF_JEQ, TIOCSTI, 1), REFUSE(EPERM), ALLOW,

        /* Services such as systemd and Docker obey uid 0, and listen on stream sockets. */
        UNLESS(BPF_JEQ, SYS_socket, 1), ALLOW,
        LOAD(args[0]), UNLESS(BPF_JEQ, AF_UNIX, 1), REFUSE(EPERM),
        LOAD(args[1]), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, SOCKET_TYPE_MASK),
        IF(BPF_JEQ, SOCK_DGRAM, 1), ALLOW,
        IF(BPF_JEQ, unix_streams ? SOCK_STREAM : SOCK_DGRAM, 1), ALLOW,
        REFUSE(EPERM),
    };
    /* clang-format on */
    /* Without this flag, kernels before 5.16 would also slow the process down against speculative attacks. */
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                        &(struct sock_fprog){COUNT_OF(program), program});
}

int privilege_drop(const struct privilege_needs *needs, struct error *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || restrict_writes(needs) < 0 ||
        drop_capabilities(needs->capabilities) < 0)
        return fail_errno(err, "the supervisor cannot give up its privilege, so it runs no job");
    return 0;
}

int privilege_load_filter(const struct privilege_needs *needs, struct error *err)
{
    return load_filter(needs->unix_streams) < 0 ? fail_errno(err, "the supervisor cannot load its seccomp filter") : 0;
}
