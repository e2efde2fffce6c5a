#include "bundles/image_overrides.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/config.h"
#include "bundles/host_root.h"
#include "bundles/image.h"
#include "bundles/images/image_files.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/wire/layout.h"

struct override_writer {
    struct arena arena;
    int dir, image;
    const struct owners *owners;
    const struct image_user *user;
};

static const char *read_in_image(struct override_writer *writer, const char *path)
{
    return image_file_read(&writer->arena, writer->image, path);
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
        AUTO_CLOSE int original = image_file_open(writer->image, part, O_PATH);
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
    AUTO_CLOSE int bash = image_file_open(writer->image, "/bin/bash", O_PATH);
    const struct image_user *user = writer->user;
    const char *shell = bash >= 0 ? "/bin/bash" : "/bin/sh";
    const char *agent = arena_format(&writer->arena, SANDBOX_USER ":x:1000:1000::" SANDBOX_HOME ":%s", shell);
    if (user->is_nested) {
        buffer_add(&passwd, user->passwd);
        buffer_add(&group, user->group);
        accounts_add_missing(&passwd, arena_format(&writer->arena, "root:x:0:0:root:/root:%s", shell));
        accounts_add_missing(&group, "root:x:0:");
    } else {
        accounts_add_job(&passwd, read_in_image(writer, "/etc/passwd"), "root:x:0:0:root:/root:/sbin/nologin", agent);
        accounts_add_job(&group, read_in_image(writer, "/etc/group"), "root:x:0:", SANDBOX_USER ":x:1000:");
        buffer_add(&group, SANDBOX_MARK_GROUPS);
    }
    if (user->is_nested && strcmp(user->account.name, SANDBOX_USER) == 0) {
        accounts_add_missing(&passwd, agent);
        accounts_add_missing(&group, SANDBOX_USER ":x:1000:");
    }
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

/* Docker too makes one that the image lacks. A path through a symlink is left alone, and so is one beneath a mount. */
static int make_workdir(struct override_writer *writer, const char *path, struct error *err)
{
    const struct account_ids *ids = &writer->user->account.ids;
    if (path_workspace_fault(path + 1) || path_is_within(path, SANDBOX_PRIVATE))
        return 0;
    AUTO_CLOSE int found = open_beneath(writer->image, path + 1, O_PATH, 0);
    if (found >= 0 || errno != ENOENT)
        return 0;
    AUTO_CLOSE int parent = open_parent_beneath(writer->dir, path + 1, 0755);
    if (parent < 0 || mkdirat(parent, basename(path), 0755) < 0)
        return 0;
    if (copy_owners(writer, path, err) < 0)
        return -1;
    if (owners_apply(writer->owners, parent, basename(path), STORE_FIRST_ID + ids->uid, STORE_FIRST_ID + ids->gid) < 0)
        return fail_errno(err, "cannot set the owner of %.300s in the sandbox", path);
    return 0;
}

/* If `/` would be the job's, it stays writable through the job's group. */
static int give_top_to_root(struct override_writer *writer, struct error *err)
{
    const struct account_ids *job = &writer->user->account.ids;
    const struct owners *owners = writer->owners;
    struct stat top;
    if (fstat(writer->dir, &top) < 0)
        return fail_errno(err, "cannot read the owner of / in the sandbox");
    bool is_shared = job->uid != 0 && top.st_uid == owners_host_id(owners, job->uid);
    if (fchownat(writer->dir, ".", owners_host_id(owners, 0), owners_host_id(owners, is_shared ? job->gid : 0), 0) <
            0 ||
        fchmodat(writer->dir, ".", is_shared ? 0775 : 0755, 0) < 0)
        return fail_errno(err, "cannot set the owner of / in the sandbox");
    return 0;
}

/* Older releases of gVisor never free a terminal for another session, so apt would print an error at each step. */
static int put_apt_settings(struct override_writer *writer, struct error *err)
{
    AUTO_CLOSE int settings = open_beneath(writer->image, "etc/apt/apt.conf.d", O_PATH | O_DIRECTORY, 0);
    return settings < 0 ? 0 : put(writer, "/etc/apt/apt.conf.d/00runtier", AS_FILE, "Dpkg::Use-Pty \"false\";\n", err);
}

static int put_all(struct override_writer *writer, const struct views *views, struct error *err)
{
    if (put_accounts(writer, err) < 0 || put_preload_list(writer, err) < 0 ||
        put(writer, "/var/tmp", AS_LINK, "/tmp", err) < 0)
        return -1;
    for (const char *const *path = KEYS("/etc/hostname", "/etc/hosts", "/etc/resolv.conf"); *path; path++)
        if (put(writer, *path, AS_FILE, host_root_generated(*path + 1), err) < 0)
            return -1;
    const struct image_user *user = writer->user;
    if (views_make_mount_points(writer->dir, views, user->home_mount, err) < 0 ||
        (user->home_mount && copy_owners(writer, user->home_mount, err) < 0) ||
        (user->workdir && make_workdir(writer, user->workdir, err) < 0))
        return -1;
    for (const struct standard_mount *mount = standard_mounts; mount->path; mount++)
        if (!mount->nested && copy_owners(writer, mount->path, err) < 0)
            return -1;
    for (size_t i = 0; i < views->count; i++)
        if (!views->items[i].nested && copy_owners(writer, views->items[i].path, err) < 0)
            return -1;
    return give_top_to_root(writer, err);
}

int image_overrides_write(int dir, int image, const struct launch *launch, const struct views *views, struct error *err)
{
    struct owners owners = image_owners(launch);
    struct override_writer writer = {.dir = dir, .image = image, .owners = &owners, .user = &launch->image->user};
    bool installs_on_gvisor =
        launch->class->backend->kernel == KERNEL_USERSPACE && owners.is_nested && launch->plan->role->writable_root;
    int outcome = installs_on_gvisor && put_apt_settings(&writer, err) < 0 ? -1 : put_all(&writer, views, err);
    arena_free(&writer.arena);
    return outcome;
}
