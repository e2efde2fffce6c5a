#include "runtime/base/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/trust.h"
#include "runtime/base/user.h"

static int open_or_make(int dir, const char *path, struct error *err)
{
    int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) {
        if (make_directories(dir, path, 0700, err) < 0)
            return -1;
        fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    return fd < 0 ? fail_errno(err, "cannot open %.300s", path) : fd;
}

const char *default_state_path(void)
{
    static char *own;
    const char *base = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (user_id() == 0 || !(base || home))
        return DEFAULT_STATE_PATH;
    if (!own)
        own =
            base && base[0] == '/' ? xformat("%s/runtier", base) : xformat("%s/.local/state/runtier", home ? home : "");
    return own;
}

int state_open(struct state *state, const char *path, enum state_mode mode, struct error *err)
{
    struct stat status;
    *state = (struct state){path, -1};
    if (mode == STATE_EXISTING && stat(path, &status) < 0 && errno == ENOENT)
        return 0;
    AUTO_CLOSE int fd = open_or_make(AT_FDCWD, path, err);
    if (fd < 0)
        return fail(err, ERROR_SYSTEM, "cannot use the state directory %.300s: %s; %sgive another with --state-dir",
                    path, strerror(errno), geteuid() == 0 ? "" : "run as root, or ");

    /* The directory holds the compiled filters and the init, so whoever can write there decides what confines a job. */
    if (mode == STATE_CREATE && check_not_writable_by_others(path, err) < 0)
        return fail_within(err, "the state directory");
    state->fd = take_fd(&fd);
    return 0;
}

int state_directory(const struct state *state, const char *name, struct error *err)
{
    int fd = open_or_make(state->fd, name, err);
    return fd < 0 ? fail_within(err, "state directory %.300s", state->path) : fd;
}

void state_close(struct state *state)
{
    close_fd(&state->fd);
}
