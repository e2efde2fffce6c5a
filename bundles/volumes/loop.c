#include "bundles/volumes/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <linux/mount.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "bundles/volumes/blank.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/text.h"
#include "runtime/base/user.h"

#define LOOP_CONTROL "/dev/loop-control"

enum { ATTEMPTS_MAX = 1000 };

static int fail_on_host(const char *what, struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED, NO_VOLUMES "%s: %s; " NO_VOLUMES_ADVICE, what, strerror(errno));
}

int loop_check_host(struct error *err)
{
    if (geteuid() != 0 || user_is_namespaced())
        return fail(err, ERROR_UNSUPPORTED, NO_VOLUMES "that needs root; " NO_VOLUMES_ADVICE);
    AUTO_CLOSE int control = open(LOOP_CONTROL, O_RDWR | O_CLOEXEC);
    return control < 0 ? fail_on_host(LOOP_CONTROL, err) : 0;
}

/* An overlay accepts direct I/O for any file, and fails each read if its upper layer has none. So one is tried. */
static bool has_direct_io(int file)
{
    alignas(VOLUME_BLOCK_BYTES) char block[VOLUME_BLOCK_BYTES];
    AUTO_FREE char *path = xformat("/proc/self/fd/%d", file);
    AUTO_CLOSE int direct = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
    return direct >= 0 && pread(direct, block, sizeof(block), 0) >= 0;
}

/* A container's /dev has only the devices that there were when it started. */
static void make_missing_node(const char *path)
{
    char numbers[32], *rest;
    AUTO_FREE char *attribute = xformat("/sys/block/%s/dev", basename(path));
    if (access(path, F_OK) == 0 || read_line_file(AT_FDCWD, attribute, numbers, sizeof(numbers)) < 0)
        return;
    unsigned long major_number = strtoul(numbers, &rest, 10);
    if (*rest == ':')
        mknod(path, S_IFBLK | 0600, makedev(major_number, strtoul(rest + 1, NULL, 10)));
}

int loop_attach(struct loop_device *loop, int file, struct error *err)
{
    /* Without direct I/O, every page of a session's files would be cached twice. */
    const struct loop_config config = {.fd = (uint32_t)file,
                                       .block_size = VOLUME_BLOCK_BYTES,
                                       .info.lo_flags =
                                           LO_FLAGS_AUTOCLEAR | (has_direct_io(file) ? LO_FLAGS_DIRECT_IO : 0)};
    AUTO_CLOSE int control = open(LOOP_CONTROL, O_RDWR | O_CLOEXEC);
    /* Another process may take the free device first. */
    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        int number = control < 0 ? -1 : ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            return fail_on_host(LOOP_CONTROL, err);
        snprintf(loop->path, sizeof(loop->path), "/dev/loop%d", number);
        make_missing_node(loop->path);
        loop->fd = open(loop->path, O_RDWR | O_CLOEXEC);
        if (loop->fd >= 0 && ioctl(loop->fd, LOOP_CONFIGURE, &config) == 0)
            return 0;
        close_fd(&loop->fd);
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return fail_on_host(loop->path, err);
}

/* Only these are opened, so that the host's other loop devices are left alone. */
static bool may_be_a_volume(const char *device)
{
    AUTO_FREE char *attribute = xformat("/sys/block/%s/loop/backing_file", device);
    char backing[4096];
    return read_line_file(AT_FDCWD, attribute, backing, sizeof(backing)) == 0 &&
           starts_with(basename(backing), VOLUME_FILE);
}

bool loop_find(struct loop_device *loop, int file)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names devices;
    struct stat wanted;
    if (fstat(file, &wanted) < 0 || list_directory(&arena, AT_FDCWD, "/sys/block", &devices) < 0)
        return false;
    for (size_t i = 0; i < devices.count; i++) {
        struct loop_info64 status;
        if (!starts_with(devices.items[i], "loop") || !may_be_a_volume(devices.items[i]))
            continue;
        snprintf(loop->path, sizeof(loop->path), "/dev/%.20s", devices.items[i]);
        loop->fd = open(loop->path, O_RDONLY | O_CLOEXEC);
        if (loop->fd >= 0 && ioctl(loop->fd, LOOP_GET_STATUS64, &status) == 0 && status.lo_inode == wanted.st_ino &&
            status.lo_device == wanted.st_dev)
            return true;
        close_fd(&loop->fd);
    }
    return false;
}

int loop_mount(const char *device)
{
    /* A new image is all zeros, so the kernel need not clear its inode tables. */
    AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "ext4", FSOPEN_CLOEXEC);
    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        syscall(SYS_fsconfig, context, FSCONFIG_SET_FLAG, "noinit_itable", NULL, 0) < 0 ||
        syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "errors", "remount-ro", 0) < 0 ||
        syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
}
