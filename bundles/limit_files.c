#include "bundles/limit_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "bundles/launch.h"
#include "runtime/base/clock.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/mounts.h"
#include "runtime/base/text.h"
#include "runtime/wire/layout.h"

#define CGROUP SANDBOX_CGROUP "/"
#define CPU_DIRECTORY "/sys/devices/system/cpu/"

/* Programs choose between cgroup v1 and v2 by /proc/self/cgroup or by trying both, so both sets of names are there. */
static const struct {
    const char *path, *text, *target;
} constant_files[] = {
    {CGROUP "cgroup.controllers", "cpuset cpu memory pids\n"},
    {CGROUP "memory.high", "max\n"},
    {CGROUP "memory.swap.max", "0\n"},
    {CGROUP "cpuset.cpus.effective", .target = CPU_DIRECTORY "online"},
    {CGROUP "memory/memory.limit_in_bytes", .target = "../memory.max"},
    {CGROUP "memory/memory.soft_limit_in_bytes", .target = "../memory.max"},
    {CGROUP "memory/memory.usage_in_bytes", .target = "../memory.current"},
    {CGROUP "pids/pids.max", .target = "../pids.max"},
    {CPU_DIRECTORY "present", .target = "online"},
};

/* Sets errno. The name is replaced at once, so a job never reads half of a change. */
PRINTF_LIKE(3) static int put(const struct limit_files *files, const char *path, const char *format, ...)
{
    va_list arguments;
    AUTO_CLOSE int fd = openat(files->dir, "new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0 || fchmod(fd, 0644) < 0)
        return -1;
    va_start(arguments, format);
    int written = vdprintf(fd, format, arguments);
    va_end(arguments);
    return written < 0 ? -1 : renameat(files->dir, "new", files->dir, path + 1);
}

/* For a file that is a mount of its own, and so must keep its inode. */
static int overwrite(const struct limit_files *files, const char *path, const struct buffer *text)
{
    AUTO_CLOSE int fd = openat(files->dir, path + 1, O_WRONLY | O_CLOEXEC);
    return fd < 0 || write_all(fd, text->data, text->length) < 0 ? -1 : ftruncate(fd, (off_t)text->length);
}

static int write_meminfo(const struct limit_files *files)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t total = files->shown.value[LIMIT_MEMORY] / 1024, used = MIN(files->used_bytes / 1024, total);
    const struct {
        const char *name;
        uint64_t kibibytes;
    } rows[] = {
        {"MemTotal:", total},
        {"MemFree:", total - used},
        {"MemAvailable:", total - used},
        {"Buffers:"},
        {"Cached:"},
        {"SwapCached:"},
        {"Active:", used},
        {"Inactive:"},
        {"Active(anon):", used},
        {"Inactive(anon):"},
        {"Active(file):"},
        {"Inactive(file):"},
        {"Unevictable:"},
        {"Mlocked:"},
        {"SwapTotal:"},
        {"SwapFree:"},
        {"Dirty:"},
        {"Writeback:"},
        {"AnonPages:", used},
        {"Mapped:"},
        {"Shmem:"},
        {"Slab:"},
        {"SReclaimable:"},
        {"SUnreclaim:"},
        {"CommitLimit:", total},
        {"Committed_AS:", used},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        buffer_format(&text, "%-16s%8" PRIu64 " kB\n", rows[i].name, rows[i].kibibytes);
    return overwrite(files, "/proc/meminfo", &text);
}

/* Node counts its CPUs here. The job's time is spread evenly over them. */
static int write_stat(const struct limit_files *files, uint64_t cpu_ns)
{
    AUTO_BUFFER struct buffer text = {0};
    const uint64_t tick = 10 * MILLISECOND, elapsed = (uint64_t)(clock_now() - files->made) / tick;
    uint64_t busy = cpu_ns / tick / MAX(files->cpus, 1), idle = elapsed - MIN(busy, elapsed);
    buffer_format(&text, "cpu  %" PRIu64 " 0 0 %" PRIu64 " 0 0 0 0 0 0\n", busy * files->cpus, idle * files->cpus);
    for (unsigned cpu = 0; cpu < files->cpus; cpu++)
        buffer_format(&text, "cpu%u %" PRIu64 " 0 0 %" PRIu64 " 0 0 0 0 0 0\n", cpu, busy, idle);
    buffer_format(&text,
                  "intr 0\nctxt 0\nbtime %" PRId64 "\nprocesses 0\nprocs_running 1\nprocs_blocked 0\n"
                  "softirq 0 0 0 0 0 0 0 0 0 0 0\n",
                  files->boot_time);
    return overwrite(files, "/proc/stat", &text);
}

static void add_processor_line(struct buffer *text, const char *line, unsigned cpu, unsigned cpus)
{
    const struct {
        const char *key;
        unsigned value;
    } numbers[] = {{"processor\t", cpu},  {"physical id\t", 0}, {"siblings\t", cpus},     {"core id\t", cpu},
                   {"cpu cores\t", cpus}, {"apicid\t", cpu},    {"initial apicid\t", cpu}};
    int length = (int)strcspn(line, "\n");
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (starts_with(line, numbers[i].key)) {
            buffer_format(text, "%.*s: %u\n", (int)strcspn(line, ":\n"), line, numbers[i].value);
            return;
        }
    /* These would tell a job on a kernel of its own which flaws the host has. */
    if (!starts_with(line, "microcode\t") && !starts_with(line, "bugs\t"))
        buffer_format(text, "%.*s\n", length, line);
}

/* Each is a copy of the host's first, as a core of its own. */
static int write_cpuinfo(const struct limit_files *files)
{
    AUTO_BUFFER struct buffer text = {0};
    char host[4096];
    if (read_line_file(AT_FDCWD, "/proc/cpuinfo", host, sizeof(host)) < 0)
        strcpy(host, "processor\t: 0\n");
    for (unsigned cpu = 0; cpu < files->cpus; cpu++) {
        for (const char *line = host, *end; *line != '\n' && (end = strchr(line, '\n')); line = end + 1)
            add_processor_line(&text, line, cpu, files->cpus);
        buffer_add(&text, "\n");
    }
    return overwrite(files, "/proc/cpuinfo", &text);
}

/* Where lscpu, psutil and hwloc count cores. A mask is written in groups of 32 bits. */
static int write_topology(const struct limit_files *files, unsigned cpu, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer mask = {0};
    const char *path = arena_format(&arena, CPU_DIRECTORY "cpu%u/topology", cpu);
    buffer_format(&mask, "%x", 1U << cpu % 32);
    for (unsigned group = 0; group < cpu / 32; group++)
        buffer_add(&mask, ",00000000");
    if (make_directories(files->dir, path + 1, 0755, err) < 0 ||
        put(files, arena_format(&arena, "%s/core_id", path), "%u\n", cpu) < 0 ||
        put(files, arena_format(&arena, "%s/physical_package_id", path), "0\n") < 0 ||
        put(files, arena_format(&arena, "%s/thread_siblings_list", path), "%u\n", cpu) < 0)
        return -1;
    return put(files, arena_format(&arena, "%s/thread_siblings", path), "%s\n", mask.data);
}

static int write_cpus(struct limit_files *files, unsigned cpus, struct error *err)
{
    for (unsigned cpu = MIN(cpus, files->cpus); cpu < MAX(cpus, files->cpus); cpu++) {
        AUTO_FREE char *path = xformat(CPU_DIRECTORY "cpu%u", cpu);
        if ((cpu < cpus ? write_topology(files, cpu, err) : remove_tree(files->dir, path + 1)) < 0)
            return -1;
    }
    files->cpus = cpus;
    if (put(files, CPU_DIRECTORY "online", cpus > 1 ? "0-%u\n" : "%u\n", cpus - 1) < 0 || write_cpuinfo(files) < 0)
        return -1;
    return write_stat(files, 0);
}

static int write_constants(const struct limit_files *files, struct error *err)
{
    for (const char *const *path = KEYS(CGROUP "memory", CGROUP "cpu", CGROUP "pids", CPU_DIRECTORY); *path; path++)
        if (make_directories(files->dir, *path + 1, 0755, err) < 0)
            return -1;
    for (size_t i = 0; i < COUNT_OF(constant_files); i++)
        if (constant_files[i].text ? put(files, constant_files[i].path, "%s", constant_files[i].text) < 0
                                   : symlinkat(constant_files[i].target, files->dir, constant_files[i].path + 1) < 0)
            return -1;
    /* Allocators size their per-CPU tables by this, and index them by the host's number of the CPU they are on. */
    char possible[256];
    if (read_line_file(AT_FDCWD, CPU_DIRECTORY "possible", possible, sizeof(possible)) < 0)
        snprintf(possible, sizeof(possible), "0-%ld", sysconf(_SC_NPROCESSORS_CONF) - 1);
    if (put(files, CPU_DIRECTORY "possible", "%s\n", possible) < 0 ||
        put(files, CPU_DIRECTORY "kernel_max", "%d\n", SANDBOX_CPUS_MAX - 1) < 0 ||
        put(files, CGROUP "cpu/cpu.cfs_period_us", "%d\n", CGROUP_CPU_PERIOD_US) < 0)
        return -1;
    return put(files, SANDBOX_MEMORY_USED, "0\n");
}

static int write_changes(struct limit_files *files, const struct limits *limits, struct error *err)
{
    bool first = files->cpus == 0;
    const uint64_t *wanted = limits->value, quota = wanted[LIMIT_CPUS] * CGROUP_CPU_PERIOD_US / 1000;
    const struct limits before = files->shown;
    files->shown = *limits;
    files->shown.value[LIMIT_CPUS] = quota ? wanted[LIMIT_CPUS] : before.value[LIMIT_CPUS];
    if (first && write_constants(files, err) < 0)
        return -1;
    if ((first || wanted[LIMIT_MEMORY] != before.value[LIMIT_MEMORY]) &&
        (put(files, SANDBOX_MEMORY_LIMIT, "%" PRIu64 "\n", wanted[LIMIT_MEMORY]) < 0 ||
         (!first && write_meminfo(files) < 0)))
        return -1;
    if ((first || wanted[LIMIT_PIDS] != before.value[LIMIT_PIDS]) &&
        put(files, CGROUP "pids.max", "%" PRIu64 "\n", wanted[LIMIT_PIDS]) < 0)
        return -1;
    if (!first && files->shown.value[LIMIT_CPUS] == before.value[LIMIT_CPUS])
        return 0;
    if (put(files, CGROUP "cpu.max", "%" PRIu64 " %d\n", quota, CGROUP_CPU_PERIOD_US) < 0 ||
        put(files, CGROUP "cpu/cpu.cfs_quota_us", "%" PRIu64 "\n", quota) < 0)
        return -1;
    unsigned cpus = whole_cpus(wanted[LIMIT_CPUS]);
    return cpus == files->cpus ? 0 : write_cpus(files, cpus, err);
}

int limit_files_make_tmpfs(struct error *err)
{
    int dir = mount_detached_tmpfs();
    return dir < 0 ? fail_errno(err, "cannot make a tmpfs, which needs root with CAP_SYS_ADMIN") : dir;
}

int limit_files_begin(struct limit_files *files, int dir, const struct limits *limits, bool own_kernel,
                      struct error *err)
{
    struct timespec uptime = {0};
    if (!own_kernel)
        clock_gettime(CLOCK_BOOTTIME, &uptime);
    *files = (struct limit_files){
        .dir = dir, .boot_time = time(NULL) - uptime.tv_sec, .made = clock_now(), .shown = *limits};
    if (make_directories(dir, "proc", 0755, err) < 0 || make_directories(dir, "sys", 0755, err) < 0)
        return -1;
    for (const char *const *path = KEYS("proc/meminfo", "proc/cpuinfo", "proc/stat"); *path; path++)
        if (create_file(dir, *path, 0644, NULL, 0, err) < 0)
            return -1;
    return write_meminfo(files) < 0 ? fail_errno(err, "cannot write the sandbox's /proc/meminfo") : 0;
}

int limit_files_show(struct limit_files *files, const struct limits *limits, struct error *err)
{
    if (write_changes(files, limits, err) < 0)
        return fail_errno(err, "cannot write the files that show the job its limits");
    return 0;
}

void limit_files_show_use(struct limit_files *files, uint64_t used_bytes, uint64_t cpu_ns)
{
    write_stat(files, cpu_ns);
    used_bytes = MIN(used_bytes, files->shown.value[LIMIT_MEMORY]);
    if (used_bytes == files->used_bytes)
        return;
    files->used_bytes = used_bytes;
    put(files, SANDBOX_MEMORY_USED, "%" PRIu64 "\n", used_bytes);
    write_meminfo(files);
}

void limit_files_close(struct limit_files *files)
{
    close_fd(&files->dir);
}
