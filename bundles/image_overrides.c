#include "bundles/image_overrides.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bundles/config.h"
#include "bundles/host_root.h"
#include "bundles/images/accounts.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

struct override_writer {
    struct arena arena;
    int dir, image;
    const struct owners *owners;
};

/* The image's symlinks are followed as its job would follow them, so none leads to the host. */
static int open_in_image(const struct override_writer *writer, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC), .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = -1;
    /* With RESOLVE_IN_ROOT, a ".." fails with EAGAIN if anything on the machine is mounted or renamed meanwhile. */
    for (int attempt = 0; attempt < 100 && fd < 0 && (attempt == 0 || errno == EAGAIN); attempt++)
        fd = (int)syscall(SYS_openat2, writer->image, path, &how, sizeof(how));
    return fd;
}

/* Returns "" unless the path is a regular file of a reasonable size. */
static const char *read_in_image(struct override_writer *writer, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    struct stat status;
    struct error ignored;
    AUTO_CLOSE int fd = open_in_image(writer, path, O_RDONLY | O_NONBLOCK | O_NOATIME);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        read_fd(fd, path, ACCOUNTS_BYTES_MAX, &text, &ignored) < 0)
        return "";
    return arena_string(&writer->arena, buffer_text(&text));
}

/*
 * In an overlay, the upper directory decides who owns the merged one. So each directory on the path is given the owner
 * that it has in the image.
 */
static int copy_owners(struct override_writer *writer, const char *path, struct error *err)
{
    char *part = arena_format(&writer->arena, ".%s", path);
    for (char *end = part + strlen(part); end; end = strrchr(part, '/')) {
        *end = '\0';
        struct stat status = {.st_uid = STORE_FIRST_ID, .st_gid = STORE_FIRST_ID};
        AUTO_CLOSE int original = open_in_image(writer, part, O_PATH);
        if ((original >= 0 && fstat(original, &status) < 0) ||
            owners_apply(writer->owners, writer->dir, part, status.st_uid, status.st_gid) < 0)
            return fail_errno(err, "cannot set the owner of %.300s in the sandbox", part + 1);
    }
    return 0;
}

enum kind { AS_FILE, AS_LINK };

static int put(struct override_writer *writer, const char *path, enum kind kind, const char *text, struct error *err)
{
    const char *name = basename(path);
    AUTO_CLOSE int parent = open_parent_beneath(writer->dir, path + 1, 0755);
    if (parent < 0 || remove_tree(parent, name) < 0 || (kind == AS_LINK && symlinkat(text, parent, name) < 0))
        return fail_errno(err, "cannot put %s into the image's root", path);
    if (kind == AS_FILE && create_file(parent, name, 0644, text, strlen(text), err) < 0)
        return -1;
    return copy_owners(writer, path, err);
}

static int put_accounts(struct override_writer *writer, struct error *err)
{
    AUTO_BUFFER struct buffer passwd = {0}, group = {0};
    AUTO_CLOSE int bash = open_in_image(writer, "/bin/bash", O_PATH);
    accounts_add_job(&passwd, read_in_image(writer, "/etc/passwd"), "root:x:0:0:root:/root:/sbin/nologin",
                     bash >= 0 ? SANDBOX_USER ":x:1000:1000::" SANDBOX_HOME ":/bin/bash"
                               : SANDBOX_USER ":x:1000:1000::" SANDBOX_HOME ":/bin/sh");
    accounts_add_job(&group, read_in_image(writer, "/etc/group"), "root:x:0:", SANDBOX_USER ":x:1000:");
    buffer_add(&group, SANDBOX_MARK_GROUPS);
    if (put(writer, "/etc/passwd", AS_FILE, buffer_text(&passwd), err) < 0)
        return -1;
    return put(writer, "/etc/group", AS_FILE, buffer_text(&group), err);
}

/*
 * An image that has its own ld.so.preload keeps it, with runtier's library added. It then loads that library on every
 * kernel.
 */
static int put_preload_list(struct override_writer *writer, struct error *err)
{
    const char *own = read_in_image(writer, "/etc/ld.so.preload");
    if (!*own)
        return put(writer, "/etc/ld.so.preload", AS_LINK, SANDBOX_PRELOAD_LIST, err);
    const char *joined = arena_format(&writer->arena, "%s\n" SANDBOX_COMPAT_LIBRARY "\n", own);
    return put(writer, "/etc/ld.so.preload", AS_FILE, joined, err);
}

static int put_all(struct override_writer *writer, const struct views *views, struct error *err)
{
    if (put_accounts(writer, err) < 0 || put_preload_list(writer, err) < 0 ||
        put(writer, "/var/tmp", AS_LINK, "/tmp", err) < 0)
        return -1;
    for (const char *const *path = KEYS("/etc/hostname", "/etc/hosts", "/etc/resolv.conf"); *path; path++)
        if (put(writer, *path, AS_FILE, host_root_generated(*path + 1), err) < 0)
            return -1;
    if (views_make_mount_points(writer->dir, views, err) < 0)
        return -1;
    for (const struct standard_mount *mount = standard_mounts; mount->path; mount++)
        if (!mount->nested && copy_owners(writer, mount->path, err) < 0)
            return -1;
    for (size_t i = 0; i < views->count; i++)
        if (!views->items[i].nested && copy_owners(writer, views->items[i].path, err) < 0)
            return -1;
    return 0;
}

int image_overrides_write(int dir, int image, const struct owners *owners, const struct views *views, struct error *err)
{
    struct override_writer writer = {.dir = dir, .image = image, .owners = owners};
    int outcome = put_all(&writer, views, err);
    arena_free(&writer.arena);
    return outcome;
}
