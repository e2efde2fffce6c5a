#include "runtime/sandbox/privilege.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "test/unit/support.h"

SUITE(privilege);

/* Returns the number of the first expectation that fails, or 0. */
static int try_things(int top, bool unix_streams)
{
    struct privilege_needs needs = {.unix_streams = unix_streams};
    bool has_landlock = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >= 2;
    privilege_need_writes_beneath(&needs, openat(top, "allowed", O_PATH));
    if (privilege_drop(&needs, &err) < 0 || privilege_load_filter(&needs, &err) < 0)
        return 1;
    const bool holds[] = {
        execl("/no/such/program", "program", NULL) < 0 && errno == EPERM,
        unshare(0) < 0,
        socket(AF_INET, SOCK_STREAM, 0) < 0,
        socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) >= 0,
        (socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) >= 0) == unix_streams,
        mkdirat(top, unix_streams ? "allowed/a" : "allowed/b", 0700) == 0,
        !has_landlock || mkdirat(top, "other", 0700) < 0,
    };
    for (size_t i = 0; i < COUNT_OF(holds); i++)
        if (!holds[i])
            return (int)i + 2;
    return 0;
}

Test(privilege, only_what_is_needed_still_works)
{
    char path[] = "/tmp/runtier-test-XXXXXX";
    int statuses[2] = {-1, -1};
    cr_assert_not_null(mkdtemp(path));
    AUTO_CLOSE int top = open(path, O_PATH);
    mkdirat(top, "allowed", 0700);
    for (int unix_streams = 0; unix_streams < 2; unix_streams++) {
        pid_t child = fork();
        if (child == 0)
            _exit(try_things(top, unix_streams));
        waitpid(child, &statuses[unix_streams], 0);
    }
    remove_tree(AT_FDCWD, path);
    cr_assert(statuses[0] == 0 && statuses[1] == 0, "%x %x", statuses[0], statuses[1]);
}
