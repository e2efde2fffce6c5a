/* Describes the host on which the figures are measured, and how busy it is. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "cmd/runtier/bench/bench.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/version.h"

const char *program_version(struct arena *arena, const char *program)
{
    AUTO_BUFFER struct buffer output = {0};
    struct error ignored;
    if (run_for_output(KEYS(program, "--version"), clock_now() + 10 * SECOND, &output, &ignored) < 0)
        return NULL;
    return arena_copy(arena, buffer_text(&output), strcspn(buffer_text(&output), "\n"));
}

/* Returns what follows the key on its line of a file, without the separator and quotes. */
static const char *look_up(struct arena *arena, const char *path, const char *key)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error ignored;
    read_file(AT_FDCWD, path, 1 << 24, &text, &ignored);
    const char *value = strstr(buffer_text(&text), key);
    if (!value)
        return "unknown";
    value += strlen(key);
    value += strspn(value, " \t:=\"");
    return arena_copy(arena, value, strcspn(value, "\"\n"));
}

void host_describe(struct bench *bench)
{
    struct arena *arena = &bench->arena;
    struct results *results = &bench->results;
    struct utsname names = {0};
    struct error ignored;
    uname(&names);
    const char *cgroups = cgroup_layout(&bench->engine.mounts, &ignored);
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    results_add_fact(results, "runtier", RUNTIER_VERSION);
    results_add_fact(results, "date", TIMESTAMP());
    results_add_fact(results, "mode", bench->quick ? "quick" : "full");
    results_add_fact(results, "system", look_up(arena, "/etc/os-release", "PRETTY_NAME"));
    results_add_fact(results, "kernel", arena_format(arena, "%s %s", names.release, names.machine));
    results_add_fact(results, "cgroups", cgroups ? cgroups : "unusable");
    results_add_fact(results, "cpu", look_up(arena, "/proc/cpuinfo", "model name"));
    results_add_fact(results, "cpus", arena_format(arena, "%ld", sysconf(_SC_NPROCESSORS_ONLN)));
    results_add_fact(results, "memory", arena_format(arena, "%.1f GiB", bytes / (1 << 30)));
    for (const char *const *python = KEYS("/usr/local/bin/python3", "/usr/bin/python3"); *python; python++) {
        const char *version = program_version(arena, *python);
        if (version) {
            results_add_fact(results, "python", version);
            break;
        }
    }
}

struct ticks {
    uint64_t all, idle;
};

static struct ticks read_ticks(void)
{
    enum { IDLE = 3, WAITING_FOR_DISK = 4, STOLEN = 7 };
    CLEANUP(arena_free) struct arena arena = {0};
    struct ticks ticks = {0};
    char *rest = arena_string(&arena, look_up(&arena, "/proc/stat", "cpu "));
    for (int column = 0; column <= STOLEN; column++) {
        uint64_t value = strtoull(rest, &rest, 10);
        ticks.all += value;
        ticks.idle += column == IDLE || column == WAITING_FOR_DISK ? value : 0;
    }
    return ticks;
}

void host_sample_noise(struct bench *bench)
{
    /* The kernel frees a sandbox's namespaces some time after it has gone. */
    clock_sleep(200 * MILLISECOND);
    struct ticks before = read_ticks();
    clock_sleep(400 * MILLISECOND);
    struct ticks after = read_ticks();
    uint64_t all = after.all - before.all, idle = MIN(after.idle - before.idle, all);
    if (all)
        bench->results.busy_percent = MAX(bench->results.busy_percent, 100 * (all - idle) / all);
}
