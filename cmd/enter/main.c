/*
 * runtier-enter runs first in each process of an engine's container on gVisor and Kata. It applies the umask, rlimits
 * and seccomp profile that those runtimes would drop from the bundle, and then executes the real command. It refuses to
 * do so on the host's kernel.
 */
#include <errno.h>
#include <linux/filter.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/enter/framed_input.h"
#include "runtime/base/text.h"
#include "runtime/wire/entry.h"
#include "runtime/wire/layout.h"

static struct {
    struct entry_settings settings;
    struct sock_filter filter[BPF_MAXINSNS];
} decoded;

static int report_failure(int exit_code, const char *what, const char *why)
{
    dprintf(STDERR_FILENO, "runtier-oci: %s: %s\n", what, why);
    return exit_code;
}

static size_t decode(const char *hex)
{
    size_t length = strlen(hex) / 2;
    if (length > sizeof(decoded))
        return 0;
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)&decoded)[i] = (unsigned char)strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    return length;
}

static int set_limits(const struct entry_settings *settings)
{
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit inherited, wanted = settings->limits[resource];
        if (!(settings->limits_given >> resource & 1))
            continue;
        if (getrlimit(resource, &inherited) < 0)
            return -1;
        wanted.rlim_max = wanted.rlim_max < inherited.rlim_max ? wanted.rlim_max : inherited.rlim_max;
        wanted.rlim_cur = wanted.rlim_cur < wanted.rlim_max ? wanted.rlim_cur : wanted.rlim_max;
        /*
         * gVisor refuses to set a limit that it does not implement, such as RLIMIT_NICE. That is harmless if the value
         * is unchanged.
         */
        if (setrlimit(resource, &wanted) < 0 && memcmp(&wanted, &inherited, sizeof(wanted)) != 0)
            return -1;
    }
    return 0;
}

/* execvp is avoided because it would run a file of an unknown format with the shell. */
static const char *find_command(const char *name)
{
    if (strchr(name, '/'))
        return name;
    const char *inherited = getenv("PATH");
    char *search = xformat("%s", inherited ? inherited : "");
    for (const char *directory; (directory = strsep(&search, ":"));) {
        struct stat status;
        char *path = xformat("%s/%s", *directory ? directory : ".", name);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & 0111))
            return path;
        free(path);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    bool framed = argc > 2 && starts_with(argv[1], ENTRY_FRAMED_INPUT);
    size_t length = argc > 2 ? decode(argv[1] + (framed ? strlen(ENTRY_FRAMED_INPUT) : 0)) : 0;
    if (length < sizeof(decoded.settings))
        return report_failure(EXIT_CANNOT_RUN, "runtier-enter", "only runtier-oci starts this program");
    struct kernel_identity kernel;
    kernel_identify(&kernel);
    if (kernel_is_same(&decoded.settings.host, &kernel))
        return report_failure(EXIT_CANNOT_RUN, "the container shares the host's kernel, so it was not run",
                              "make its runtime class's path name the real runtime");
    umask(decoded.settings.umask);
    if (set_limits(&decoded.settings) < 0)
        return report_failure(EXIT_CANNOT_RUN, "cannot set the container's rlimits", strerror(errno));
    const char *path = find_command(argv[2]);
    if (!path)
        return report_failure(EXIT_NOT_FOUND, argv[2], "executable file not found in $PATH");

    struct sock_fprog program = {(length - sizeof(decoded.settings)) / sizeof(decoded.filter[0]), decoded.filter};
    if (framed && !isatty(STDIN_FILENO) && unframe_input(&program) < 0)
        return report_failure(EXIT_CANNOT_RUN, "cannot set up the container's stdin", strerror(errno));
    if (load_filter(&program) < 0)
        return report_failure(EXIT_CANNOT_RUN, "cannot load the container's seccomp profile", strerror(errno));
    execv(path, argv + 2);
    return report_failure(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE, argv[2], strerror(errno));
}
