/* The program `runtier-probe`: runs the probe that its first argument names. See probe.h. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cmd/probe/probe.h"
#include "runtime/base/path.h"
#include "runtime/wire/layout.h"

struct arena arena;
const char *writable_directories[6] = {SANDBOX_WORKSPACE, "/tmp", "/dev/shm"};

static const struct {
    const char *name;
    void (*run)(char **arguments);
    int min_arguments;
} probes[] = {
    {"files", probe_files, 0},     {"env", probe_env, 0},       {"procs", probe_procs, 0},
    {"root", probe_root, 1},       {"privs", probe_privs, 1},   {"seccomp", probe_seccomp, 1},
    {"timeout", probe_timeout, 0}, {"memory", probe_memory, 1}, {"cpus", probe_cpus, 0},
    {"pids", probe_pids, 1},       {"disk", probe_disk, 1},     {"output", probe_output, 1},
    {"network", probe_network, 3}, {"kernel", probe_kernel, 2}, {"cleanup", probe_cleanup, 1},
    {"volume", probe_volume, 3},
};

void report_outcome(const char *verdict, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%s: ", verdict);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    _exit(fflush(stdout) != 0);
}

/* An account of an image may have no home that it can write to. */
static void add_writable_directories(void)
{
    const char **next = &writable_directories[3], *home = getenv("HOME");
    if (home && strcmp(home, "/") != 0 && (strcmp(home, SANDBOX_HOME) == 0 || access(home, W_OK) == 0))
        *next++ = path_clean(&arena, home);
    if (access("/", W_OK) == 0)
        *next = "/";
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    add_writable_directories();
    for (size_t i = 0; argc > 1 && i < COUNT_OF(probes); i++) {
        if (strcmp(argv[1], probes[i].name) == 0 && argc - 2 >= probes[i].min_arguments) {
            probes[i].run(argv + 2);
            return 0;
        }
    }
    fputs("runtier-probe is for `runtier verify` of the same version to run\n", stderr);
    return EXIT_CANNOT_RUN;
}
