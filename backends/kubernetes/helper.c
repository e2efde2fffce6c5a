#include "backends/kubernetes/helper.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/wire/layout.h"

int helper_store_order(const struct buffer *text)
{
    AUTO_CLOSE int file = memfd_create("order", MFD_CLOEXEC);
    if (file < 0 || write_all(file, text->data, text->length) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return -1;
    return take_fd(&file);
}

void helper_execute(const char *program, const struct policy *policy, int given[HELPER_FD_COUNT])
{
    for (size_t i = 0; i < policy->secret_names.count; i++)
        if (policy->secrets[i].source.variable)
            unsetenv(policy->secrets[i].source.variable);
    if (policy->egress.proxy_credentials.variable)
        unsetenv(policy->egress.proxy_credentials.variable);
    unsetenv("RUNTIER_TOKEN");
    /* They are first moved out of the way of the numbers that they are to have. */
    for (int fd = 0; fd < HELPER_FD_COUNT; fd++)
        given[fd] = fcntl(given[fd], F_DUPFD, HELPER_FD_COUNT);
    for (int fd = 0; fd < HELPER_FD_COUNT; fd++)
        if (dup2(given[fd], fd) < 0)
            _exit(EXIT_CANNOT_RUN);
    close_all_except((const int[]){0, 1, 2, HELPER_REPORTS_FD, HELPER_ORDER_FD}, HELPER_FD_COUNT);
    /* A signal to the caller's process group must not keep it from deleting the Pod. */
    setsid();
    reset_signals();
    execv(program, (char *const[]){HELPER_NAME, NULL});
    _exit(EXIT_CANNOT_RUN);
}
