#include "bundles/images/owners.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

static uint32_t swap_ids(uint32_t id, const uint32_t pair[2])
{
    if (id == pair[0])
        return pair[1];
    return id == pair[1] ? pair[0] : id;
}

uint32_t owners_host_id(const struct owners *owners, uint32_t job_id)
{
    return owners->first_host_id + (owners->is_nested ? id_outside_job(job_id) : job_id);
}

static bool is_stored_id(uint32_t id)
{
    return id - STORE_FIRST_ID < SANDBOX_ID_COUNT;
}

int owners_apply(const struct owners *owners, int dir, const char *path, uint32_t stored_uid, uint32_t stored_gid)
{
    return fchownat(dir, path, owners_host_id(owners, swap_ids(stored_uid - STORE_FIRST_ID, owners->uids)),
                    owners_host_id(owners, swap_ids(stored_gid - STORE_FIRST_ID, owners->gids)), AT_SYMLINK_NOFOLLOW);
}

int owners_shift_tree(const struct owners *owners, int dir, const char *path)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct stat status;
    struct names entries;
    /* A file with several hard links is met again after it has been shifted, and must not be shifted twice. */
    if (fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (is_stored_id(status.st_uid) && owners_apply(owners, dir, path, status.st_uid, status.st_gid) < 0))
        return -1;
    if (!S_ISDIR(status.st_mode))
        return 0;
    AUTO_CLOSE int inner = openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inner < 0 || list_directory(&arena, inner, ".", &entries) < 0)
        return -1;
    for (size_t i = 0; i < entries.count; i++)
        if (owners_shift_tree(owners, inner, entries.items[i]) < 0)
            return -1;
    return 0;
}

static int open_of_process(pid_t process, const char *name, int flags)
{
    AUTO_FREE char *path = xformat("/proc/%d/%s", process, name);
    return open(path, flags | O_CLOEXEC);
}

static int write_map(pid_t process, const char *name, const char *map)
{
    AUTO_CLOSE int fd = open_of_process(process, name, O_WRONLY);
    return fd < 0 ? -1 : write_all(fd, map, strlen(map));
}

/* A user namespace is made with a short-lived child. The descriptor keeps it alive after the child has exited. */
int make_user_namespace(const char *uid_map, const char *gid_map)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    AUTO_CLOSE int waiting = ends[0], release = ends[1];
    pid_t holder = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, NULL);
    if (holder == 0) {
        close_fd(&release);
        _exit(TEMP_FAILURE_RETRY(read(waiting, (char[1]){0}, 1)) != 0);
    }
    if (holder < 0)
        return -1;
    int made = write_map(holder, "uid_map", uid_map) < 0 || write_map(holder, "gid_map", gid_map) < 0
                   ? -1
                   : open_of_process(holder, "ns/user", O_RDONLY);
    int cause = errno;
    close_fd(&release);
    TEMP_FAILURE_RETRY(waitpid(holder, NULL, 0));
    errno = cause;
    return made;
}

int store_user_namespace(void)
{
    AUTO_FREE char *map = xformat("0 %d %d\n", STORE_FIRST_ID, SANDBOX_ID_COUNT);
    return make_user_namespace(map, map);
}

/* Each id that may be moved has a line of its own, and so has each run of ids between those. */
static void write_id_map(struct buffer *map, const struct owners *owners, uint32_t first_id, const uint32_t pair[2])
{
    const uint32_t moved[] = {0, pair[0], pair[1], SANDBOX_JOB_ROOT_ID};
    for (uint32_t id = 0, end; id < SANDBOX_ID_COUNT; id = end) {
        end = SANDBOX_ID_COUNT;
        for (size_t i = 0; i < COUNT_OF(moved); i++)
            if (moved[i] >= id)
                end = MIN(end, MAX(moved[i], id + 1));
        buffer_format(map, "%u %u %u\n", first_id + id, owners_host_id(owners, swap_ids(id, pair)), end - id);
    }
}

void owners_write_maps(const struct owners *owners, uint32_t first_id, struct buffer *uids, struct buffer *gids)
{
    write_id_map(uids, owners, first_id, owners->uids);
    write_id_map(gids, owners, first_id, owners->gids);
}

int owners_mount(const struct owners *owners, int source, const char *target)
{
    AUTO_BUFFER struct buffer uids = {0}, gids = {0};
    owners_write_maps(owners, STORE_FIRST_ID, &uids, &gids);
    AUTO_CLOSE int mapping = make_user_namespace(buffer_text(&uids), buffer_text(&gids));
    AUTO_CLOSE int tree = mapping < 0 ? -1 : open_tree(source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_IDMAP | MOUNT_ATTR_RDONLY, .userns_fd = (uint64_t)mapping};
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof(attributes)) < 0)
        return -1;
    return move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH);
}
