#include "bundles/export.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/config.h"
#include "bundles/host_root.h"
#include "bundles/image.h"
#include "bundles/limit_files.h"
#include "bundles/stored_root.h"
#include "bundles/views.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

#define EMPTY_NAME "empty"

struct bundle_writer {
    struct arena *arena;
    const char *path;
    struct config config;
    struct names *notes;
};

static bool add_id(struct extra_ids *extra, uint32_t id)
{
    for (size_t i = 0; i < extra->count; i++)
        if (extra->ids[i] == id)
            return true;
    if (extra->count == EXTRA_IDS_MAX)
        return false;
    extra->ids[extra->count++] = id;
    return true;
}

/*
 * A runtime looks paths up as the root of the new user namespace, so a private directory stops it unless that
 * directory's owner is mapped. The owner is mapped to a spare id, which neither the init nor the job runs as.
 */
static int make_reachable(struct bundle_writer *writer, const char *path, struct error *err)
{
    char *ancestor = arena_string(writer->arena, path);
    for (char *slash; (slash = strrchr(ancestor, '/')) && slash != ancestor;) {
        struct stat status;
        *slash = '\0';
        if (stat(ancestor, &status) < 0 || (status.st_mode & S_IXOTH))
            continue;
        if (!add_id(&writer->config.extra_uids, status.st_uid) || !add_id(&writer->config.extra_gids, status.st_gid))
            return fail(err, ERROR_UNSUPPORTED, "too many private directories lead to %.300s; move it", path);
        const char *note = arena_format(
            writer->arena, "%s is private, so the user namespace also maps its owner, to an id that nothing runs as",
            ancestor);
        if (!names_contain(writer->notes, note))
            names_add(writer->arena, writer->notes, note);
    }
    return 0;
}

static int add_view(struct bundle_writer *writer, const struct view *view, struct error *err)
{
    struct arena *arena = writer->arena;
    /*
     * A sandbox with its own kernel cannot reach a host socket or FIFO. Any other sandbox needs an overlay in between.
     */
    bool needs_overlay = view->from_policy && writer->config.launch->class->backend->kernel == KERNEL_HOST;
    if (needs_overlay && view->nested)
        return fail(
            err, ERROR_UNSUPPORTED,
            "%.300s is mounted inside a `mounts` source, which a bare runtime cannot keep read-only and free of "
            "sockets; use runtier run, or a tier with its own kernel",
            view->source);
    struct config_mount *mount = ARENA_PUSH(arena, writer->config.mounts, writer->config.mount_count);
    *mount = (struct config_mount){.path = view->path, .type = "bind", .source = view->source, .options = {0}};
    if (needs_overlay && view->is_directory) {
        if (strpbrk(view->source, ",:\\") || strpbrk(writer->path, ",:\\"))
            return fail(err, ERROR_UNSUPPORTED,
                        "overlayfs cannot take a path with , : or \\ in it; rename %.300s or %.300s", view->source,
                        writer->path);
        mount->type = mount->source = "overlay";
        names_add(arena, &mount->options,
                  arena_format(arena, "lowerdir=%s:%s/" EMPTY_NAME, view->source, writer->path));
    } else {
        names_add(arena, &mount->options, "rbind");
    }
    for (const char *const *option = KEYS("ro", "nosuid", "nodev", view->no_exec ? "noexec" : NULL); *option; option++)
        names_add(arena, &mount->options, *option);
    return make_reachable(writer, view->source, err);
}

static int write_rootfs(struct bundle_writer *writer, int dir, const struct views *views, const struct buffer *job,
                        struct error *err)
{
    struct digest digest;
    if (make_directories(dir, "rootfs", 0755, err) < 0 || make_directories(dir, EMPTY_NAME, 0755, err) < 0)
        return -1;
    AUTO_CLOSE int rootfs = openat(dir, "rootfs", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const struct launch *launch = writer->config.launch;
    if (launch->image->stored_path) {
        if (stored_root_copy(writer->arena, launch, views, arena_format(writer->arena, "%s/rootfs", writer->path),
                             err) < 0)
            return -1;
    } else if (host_root_write(rootfs, &digest, err) < 0 || host_root_add_commands_to_bin(rootfs, err) < 0 ||
               views_make_mount_points(rootfs, views, launch->image->user.home_mount, err) < 0 ||
               (geteuid() == 0 && image_give_top_to_root(rootfs, launch, err) < 0)) {
        return -1;
    }
    /* The job file holds the job's files and variables, so only the init should be able to read it. */
    const char *job_file = &SANDBOX_JOB_FILE[1];
    uint32_t init_id = launch->first_host_id;
    if (create_file(rootfs, job_file, 0600, job->data, job->length, err) < 0)
        return -1;
    if (fchownat(rootfs, job_file, init_id, init_id, 0) == 0)
        return 0;
    names_add(writer->arena, writer->notes,
              "every user can read the job in this bundle; write it as root to prevent that");
    return fchmodat(rootfs, job_file, 0644, 0) < 0 ? fail_errno(err, "cannot make the job readable to its init") : 0;
}

static int write_limit_files(struct bundle_writer *writer, int dir, struct error *err)
{
    const struct launch *launch = writer->config.launch;
    CLEANUP(limit_files_close) struct limit_files files = LIMIT_FILES_CLOSED;
    writer->config.limit_files = arena_format(writer->arena, "%s/" LIMIT_FILES_NAME, writer->path);
    if (make_directories(dir, LIMIT_FILES_NAME, 0755, err) < 0 ||
        limit_files_begin(&files, openat(dir, LIMIT_FILES_NAME, O_PATH | O_DIRECTORY | O_CLOEXEC),
                          &launch->plan->limits, launch->class->backend->kernel != KERNEL_HOST, err) < 0)
        return -1;
    return limit_files_show(&files, &launch->plan->limits, err);
}

int export_bundle(const struct launch *launch, const char *path, const struct buffer *job, struct arena *arena,
                  struct names *notes, struct error *err)
{
    struct bundle_writer writer = {
        .arena = arena, .path = path, .config = {.launch = launch, .standalone = true}, .notes = notes};
    struct views views;
    if (views_list(arena, launch->plan, launch->mounts, &views, err) < 0 ||
        make_reachable(&writer, arena_format(arena, "%s/rootfs", path), err) < 0)
        return -1;
    for (size_t i = 0; i < views.count; i++)
        if (add_view(&writer, &views.items[i], err) < 0)
            return -1;

    AUTO_CLOSE int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return fail_errno(err, "cannot open %.300s", path);
    mode_t caller_umask = umask(022);
    int outcome = write_rootfs(&writer, dir, &views, job, err);
    umask(caller_umask);
    return outcome < 0 || write_limit_files(&writer, dir, err) < 0 ? -1 : config_write(dir, &writer.config, err);
}
