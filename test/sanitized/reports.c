/*
 * Linked into every program of the sanitized build, to collect what ASan and UBSan print in the file REPORTS_PATH.
 * Their own `log_path` would miss the processes that matter most, which have no environment, no stderr and no file
 * system. A shared mapping that is made at the program's start outlasts all of that, and every fork.
 */
#include <fcntl.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef REPORTS_PATH
#define REPORTS_PATH "build/sanitized/reports"
#endif

/* The sanitizers and the linker look for these names. */
void __sanitizer_on_print(const char *text);
const char *__lsan_default_options(void);
const char *__lsan_default_suppressions(void);
int __lsan_is_turned_off(void);
const char *__ubsan_default_options(void);
int __real_seccomp_load(scmp_filter_ctx filter);
int __wrap_seccomp_load(scmp_filter_ctx filter);
int __real_setrlimit(int resource, const struct rlimit *limit);
int __wrap_setrlimit(int resource, const struct rlimit *limit);

static char *reports;
static size_t reports_size;
static bool is_confined;

__attribute__((constructor)) static void map_reports(void)
{
    struct stat status;
    int fd = open(REPORTS_PATH, O_RDWR | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 ||
        (reports = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED) {
        perror("this build runs only by way of make test-sanitized: " REPORTS_PATH);
        _exit(1);
    }
    reports_size = (size_t)status.st_size;
    close(fd);
}

/* The file starts as zeros. Each byte claims the first free place, so no process overwrites another's report. */
void __sanitizer_on_print(const char *text)
{
    static size_t at;
    for (; *text && at < reports_size; at++)
        text += __sync_bool_compare_and_swap(&reports[at], 0, *text);
}

const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

/* The monitor's accounts, metrics and sessions last as long as its process, so it does not free them. */
const char *__lsan_default_suppressions(void)
{
    return "leak:server/monitor/";
}

/* The search for leaks needs ptrace and /proc. */
int __lsan_is_turned_off(void)
{
    return is_confined || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}

const char *__ubsan_default_options(void)
{
    return "print_stacktrace=1";
}

/* ASan itself makes these calls, before a function that does not return and while it reports. */
int __wrap_seccomp_load(scmp_filter_ctx filter)
{
    const int calls[] = {SCMP_SYS(sigaltstack), SCMP_SYS(gettid), SCMP_SYS(sched_yield)};
    for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
    is_confined = true;
    return __real_seccomp_load(filter);
}

/* ASan's shadow memory takes terabytes of address space. */
int __wrap_setrlimit(int resource, const struct rlimit *limit)
{
    return resource == RLIMIT_AS ? 0 : __real_setrlimit(resource, limit);
}
