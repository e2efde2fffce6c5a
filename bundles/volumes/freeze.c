#include "bundles/volumes/freeze.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "bundles/volumes/loop.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"

#define MARK "frozen"

enum { RECENT_SECONDS = 3 };

static int lock_directory(int dir)
{
    AUTO_CLOSE int own = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return own < 0 || flock(own, LOCK_EX | LOCK_NB) < 0 ? -1 : take_fd(&own);
}

static int open_root(int image)
{
    struct loop_device loop;
    if (!loop_find(&loop, image))
        return -1;
    AUTO_CLOSE int mount = loop_mount(loop.path);
    close_fd(&loop.fd);
    return mount < 0 ? -1 : openat(mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void thaw(const struct freeze *freeze)
{
    ioctl(freeze->root, FITHAW, 0);
    unlinkat(freeze->dir, MARK, 0);
}

/* The guard thaws once `alive` closes, whether by freeze_end or by this process's death. */
static int start_guard(struct freeze *freeze)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    freeze->alive = ends[1];
    if ((freeze->guard = fork()) == 0) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL);
        close_all_except((const int[]){ends[0], freeze->dir, freeze->root}, 3);
        (void)!read(ends[0], &(char){0}, 1);
        thaw(freeze);
        _exit(0);
    }
    close_fd(&ends[0]);
    return freeze->guard < 0 ? -1 : 0;
}

int freeze_begin(struct freeze *freeze, int dir, int image, struct error *err)
{
    freeze_recover(dir, image);
    if ((freeze->dir = lock_directory(dir)) < 0 || (freeze->root = open_root(image)) < 0) {
        freeze_end(freeze);
        return 0;
    }
    /* Writers go on during this first sync, which leaves less for the time that they wait. */
    syncfs(freeze->root);
    AUTO_CLOSE int mark = openat(dir, MARK, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (mark < 0 || start_guard(freeze) < 0 || ioctl(freeze->root, FIFREEZE, 0) < 0)
        return fail_errno(err, "cannot hold the session's files still for the copy");
    return 1;
}

void freeze_end(struct freeze *freeze)
{
    int status = 0;
    close_fd(&freeze->alive);
    if (freeze->guard > 0 && TEMP_FAILURE_RETRY(waitpid(freeze->guard, &status, 0)) > 0 && status != 0)
        thaw(freeze);
    close_fd(&freeze->root);
    close_fd(&freeze->dir);
    *freeze = FREEZE_NONE;
}

/* The mark's removal is the last change to the directory. */
bool freeze_is_recent(int dir)
{
    struct stat status;
    return faccessat(dir, MARK, F_OK, 0) == 0 ||
           (fstat(dir, &status) == 0 && labs(time(NULL) - status.st_mtime) <= RECENT_SECONDS);
}

bool freeze_recover(int dir, int image)
{
    struct freeze left = FREEZE_NONE;
    if (faccessat(dir, MARK, F_OK, 0) < 0)
        return true;
    if ((left.dir = lock_directory(dir)) < 0)
        return false;
    left.root = open_root(image);
    thaw(&left);
    freeze_end(&left);
    return true;
}
