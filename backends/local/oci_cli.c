/*
 * Each runtime is called once, with `run --detach`, and is kept away from cgroups: it is born in the one that runtier
 * made. That spares it the slowest step of a start, and leaves nothing for a `delete` to do.
 */
#include "backends/local/oci_cli.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "backends/local/runsc_veth.h"
#include "bundles/export.h"
#include "bundles/stage.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"

/* These flags are reserved because they would move a runtime's state or cgroups out of runtier's control. */
#define COMMON_RESERVED "root", "rootless", "systemd-cgroup"
/* This flag is needed both under a supervisor and for an exported bundle. */
#define RUNSC_ISOLATION "--network=none"

enum { RUNSC_MIN_OPEN_FILES = 512 };

static int probe(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err)
{
    const char *name = class->backend->name;
    if ((*program = find_program(arena, class->path ? class->path : name)))
        return 0;
    if (class->path)
        return fail(err, ERROR_TIER_UNAVAILABLE, "there is no program %.300s; correct runtime_classes.%s.path",
                    class->path, class->name);
    return fail(err, ERROR_TIER_UNAVAILABLE,
                "%s is not installed; install it (on Debian: apt-get install %s), or set runtime_classes.%s.path", name,
                name, class->name);
}

/* runsc moves some descriptors to 256 and beyond, and dies silently if the limit forbids that. */
static int probe_runsc(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err)
{
    struct rlimit open_files;
    if (getrlimit(RLIMIT_NOFILE, &open_files) == 0 && open_files.rlim_max < RUNSC_MIN_OPEN_FILES)
        return fail(err, ERROR_TIER_UNAVAILABLE,
                    "gVisor needs %d open files, but the hard limit is %llu; raise `ulimit -Hn`", RUNSC_MIN_OPEN_FILES,
                    (unsigned long long)open_files.rlim_max);
    return probe(arena, class, program, err);
}

static void diagnose_runsc(struct arena *arena, const struct runtime_class *class, struct names *lacks)
{
    const char *program;
    struct error ignored;
    if (probe(arena, class, &program, &ignored) == 0 && !runsc_takes_veth(program, NULL))
        names_add(arena, lacks,
                  "no pod or container with a network can start on it through runtier-oci, as this runsc takes every "
                  "network namespace on this kernel for the host's; " RUNSC_VETH_ADVICE);
}

static struct names command_line(struct arena *arena, const struct launch *launch, const char *const *own_arguments)
{
    struct names command = {0};
    names_add(arena, &command, launch->program);
    for (size_t i = 0; i < launch->class->args.count; i++)
        names_add(arena, &command, launch->class->args.items[i]);
    for (; *own_arguments; own_arguments++)
        names_add(arena, &command, *own_arguments);
    return command;
}

static int execute(const struct launch *launch, const char *const *flags, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names command = command_line(&arena, launch, flags);
    /*
     * The container's name must differ from the cgroup's. On v2, runc would derive that same cgroup from it and take it
     * over.
     */
    const char *name = arena_format(&arena, "sandbox-%s", launch->id);
    const char *const rest[] = {"--root", STAGE_RUNTIME_STATE, "run", "--detach", "--bundle", STAGE_PATH, name, NULL};
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        names_add(&arena, &command, rest[i]);
    execve(launch->program, (char *const *)command.items, (char *const[]){"PATH=" SYSTEM_PATH, NULL});
    return fail_errno(err, "cannot execute %.300s", launch->program);
}

static struct launch without_cgroup_path(const struct launch *launch)
{
    struct launch changed = *launch;
    changed.cgroup_path = NULL;
    return changed;
}

/*
 * runc has no flag to leave cgroups alone. But in rootless mode with no cgroup path, it carries on if they are
 * read-only.
 */
static int start_runc(const struct launch *launch, struct error *err)
{
    const struct mount_table *mounts = launch->mounts;
    for (size_t i = 0; i < mounts->count; i++) {
        const char *point = mounts->entries[i].point;
        if (is_cgroup_mount(&mounts->entries[i]) && mount_is_visible(mounts, &mounts->entries[i]) &&
            mount(NULL, point, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
            return fail_errno(err, "cannot make %s read-only for runc", point);
    }
    struct launch unmanaged = without_cgroup_path(launch);
    return stage_bundle(&unmanaged, err) < 0 ? -1 : execute(&unmanaged, KEYS("--rootless=true"), err);
}

static int start_crun(const struct launch *launch, struct error *err)
{
    /* crun refuses a hybrid host even when it is not to use cgroups. Elsewhere there is nothing to unmount. */
    umount2("/sys/fs/cgroup/unified", MNT_DETACH);
    struct launch unmanaged = without_cgroup_path(launch);
    return stage_bundle(&unmanaged, err) < 0 ? -1 : execute(&unmanaged, KEYS("--cgroup-manager=disabled"), err);
}

/*
 * Older releases of runsc register for expedited memory barriers each time they execute, five times a start, and each
 * time wait some 8 ms for the kernel. Only the KVM platform uses those barriers, so unless the class
 * chooses a platform the call is skipped.
 */
static void skip_unused_barrier_setup(const struct runtime_class *class)
{
    struct sock_filter skip[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    for (size_t i = 0; i < class->args.count; i++)
        if (strstr(class->args.items[i], "platform"))
            return;
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){COUNT_OF(skip), skip});
}

/*
 * runsc takes the memory size that its kernel reports from /proc/meminfo, and has no flag for it. Linux lets runsc
 * mount a /proc of its own only while another is fully visible, which is why a second copy is mounted.
 */
static int show_runsc_the_memory_limit(struct error *err)
{
    if (mkdir(STAGE_PATH "/proc", 0700) < 0 || mount("/proc", STAGE_PATH "/proc", NULL, MS_BIND, NULL) < 0 ||
        mount(STAGE_LIMIT_FILES "/proc/meminfo", "/proc/meminfo", NULL, MS_BIND, NULL) < 0)
        return fail_errno(err, "cannot show runsc the memory limit");
    return 0;
}

/*
 * Each time that a process with threads outgrows its table of descriptors, Linux stalls it for about 10 ms, and
 * gVisor's processes do so while they start. They inherit a large table if a high descriptor is open. The one left open
 * here is an unused eventfd.
 */
static void enlarge_descriptor_table(void)
{
    enum { HIGH_DESCRIPTOR = 511 };
    AUTO_CLOSE int unused = eventfd(0, EFD_CLOEXEC);
    fcntl(unused, F_DUPFD, HIGH_DESCRIPTOR);
}

static int start_runsc(const struct launch *launch, struct error *err)
{
    if (stage_bundle(launch, err) < 0 || show_runsc_the_memory_limit(err) < 0)
        return -1;
    skip_unused_barrier_setup(launch->class);
    enlarge_descriptor_table();
    /* Newer releases would lay an overlay of their own over the root, and hide that it is full or has changed. One
     * over a volume would keep the files from reaching it. */
    const char *plain_root =
        launch->plan->role->writable_root || launch->remounts || launch->volume ? "--overlay2=none" : NULL;
    /* Otherwise gVisor looks each name up only once. */
    const char *changing_root = launch->remounts ? "--file-access=shared" : NULL;
    const char *network = launch->network_namespace ? "--network=sandbox" : RUNSC_ISOLATION;
    return execute(launch, KEYS(network, "--ignore-cgroups", plain_root, changing_root), err);
}

static int write_bundle(const struct launch *launch, const char *path, const struct buffer *job, struct arena *arena,
                        struct names *command, struct names *notes, struct error *err)
{
    struct error ignored;
    const char *layout = cgroup_layout(launch->mounts, &ignored);
    *command =
        command_line(arena, launch, KEYS(launch->class->backend == &runsc_runtime.backend ? RUNSC_ISOLATION : NULL));
    for (const char *const *word = KEYS("run", "--bundle", path, launch->id); *word; word++)
        names_add(arena, command, *word);
    if (launch->class->backend == &crun_runtime.backend && layout && strcmp(layout, "hybrid") == 0)
        names_add(arena, notes,
                  "bare crun refuses this host's hybrid cgroups; run the bundle with runc, or in a mount namespace "
                  "that has a tmpfs in place of /sys/fs/cgroup/unified");
    struct launch limited = *launch;
    limited.host_limits = host_limits_for(launch->class, &launch->plan->limits);
    return export_bundle(&limited, path, job, arena, notes, err);
}

/* gVisor has threads of its own and, for each process of the job, a stub with up to a thread for each of those. */
static uint64_t runsc_host_tasks(uint64_t pids)
{
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    return 512 + pids * (8 + 2 * (uint64_t)(cpus > 0 ? cpus : 1));
}

static bool always(const char *program, const struct state *state)
{
    (void)program;
    (void)state;
    return true;
}

const struct local_runtime runc_runtime = {
    .backend =
        {
            .name = "runc",
            .kernel = KERNEL_HOST,
            .operations = &local_operations,
            .writable_root = true,
            .overhead_memory = 2 << 20,
            .reserved_flags = KEYS(COMMON_RESERVED),
            .probe = probe,
            .takes_veth = always,
        },
    .start = start_runc,
    .write_bundle = write_bundle,
};

const struct local_runtime crun_runtime = {
    .backend =
        {
            .name = "crun",
            .kernel = KERNEL_HOST,
            .operations = &local_operations,
            .writable_root = true,
            .overhead_memory = 2 << 20,
            .reserved_flags = KEYS(COMMON_RESERVED, "cgroup-manager"),
            .probe = probe,
            .takes_veth = always,
        },
    .start = start_crun,
    .write_bundle = write_bundle,
};

const struct local_runtime runsc_runtime = {
    .backend =
        {
            .name = "runsc",
            .kernel = KERNEL_USERSPACE,
            .operations = &local_operations,
            .writable_root = true,
            .overhead_memory = 24 << 20,
            .reserved_flags = KEYS(COMMON_RESERVED, "ignore-cgroups", "network", "host-uds", "host-fifo",
                                   "fsgofer-host-uds", "overlay", "TESTONLY-unsafe-nonroot"),
            .init_limits_processes = true,
            /* gVisor counts a process for the user who made it, and the init makes the first. */
            .uncounted_processes = 1,
            .probe = probe_runsc,
            .diagnose = diagnose_runsc,
            .takes_veth = runsc_takes_veth,
        },
    .host_tasks = runsc_host_tasks,
    .start = start_runsc,
    .write_bundle = write_bundle,
};
