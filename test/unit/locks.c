/* Waiting for a file lock. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "test/unit/support.h"

SUITE(locks);

static long sleeps_so_far(void)
{
    struct rusage usage;
    cr_assert(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_nvcsw;
}

/* A hundred waiters that each woke thousands of times a second would keep the holder from ever finishing. */
Test(locks, a_long_wait_wakes_seldom_and_ends_at_its_deadline)
{
    AUTO_CLOSE int holder = open(scratch_directory(), O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int waiter = open(scratch_directory(), O_RDONLY | O_CLOEXEC);
    cr_assert(lock_until(holder, LOCK_EX, clock_now()) == 0);

    long before = sleeps_so_far();
    int64_t deadline = clock_now() + SECOND / 2;
    cr_assert(lock_until(waiter, LOCK_EX, deadline) < 0 && errno == EWOULDBLOCK);
    cr_assert(strstr(lock_failure(), "another process keeps it locked"));
    cr_assert_geq(clock_now(), deadline);
    cr_assert_lt(sleeps_so_far() - before, 200);

    close_fd(&holder);
    cr_assert(lock_until(waiter, LOCK_EX, clock_now()) == 0);
}
