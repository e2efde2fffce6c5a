/* The program `runtier-probe`: runs the probe that its first argument names. See probe.h. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cmd/probe/probe.h"
#include "runtime/wire/layout.h"

struct arena arena;
const char *const writable_directories[] = {SANDBOX_WORKSPACE, "/tmp", SANDBOX_HOME, "/dev/shm", NULL};

static const struct {
    const char *name;
    void (*run)(char **arguments);
    int min_arguments;
} probes[] = {
    {"files", probe_files, 0},     {"env", probe_env, 0},       {"procs", probe_procs, 0},
    {"root", probe_root, 1},       {"privs", probe_privs, 0},   {"seccomp", probe_seccomp, 1},
    {"timeout", probe_timeout, 0}, {"memory", probe_memory, 1}, {"cpus", probe_cpus, 0},
    {"pids", probe_pids, 1},       {"disk", probe_disk, 1},     {"output", probe_output, 1},
    {"network", probe_network, 3}, {"kernel", probe_kernel, 2}, {"cleanup", probe_cleanup, 1},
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

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; argc > 1 && i < COUNT_OF(probes); i++) {
        if (strcmp(argv[1], probes[i].name) == 0 && argc - 2 >= probes[i].min_arguments) {
            probes[i].run(argv + 2);
            return 0;
        }
    }
    fputs("runtier-probe is for `runtier verify` of the same version to run\n", stderr);
    return EXIT_CANNOT_RUN;
}
