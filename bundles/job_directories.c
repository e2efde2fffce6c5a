#include "bundles/job_directories.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/starting_files.h"
#include "bundles/volumes/blank.h"
#include "runtime/base/files.h"
#include "runtime/base/mounts.h"

/* An overlay writes to its upper layer as the host's root, who therefore has an id on the volume too. */
static int shift_ids(int mount, const struct owners *owners)
{
    AUTO_BUFFER struct buffer uids = {0}, gids = {0};
    owners_write_maps(owners, 0, &uids, &gids);
    if (owners->first_host_id) {
        buffer_format(&uids, "%d 0 1\n", SANDBOX_ID_COUNT);
        buffer_format(&gids, "%d 0 1\n", SANDBOX_ID_COUNT);
    }
    AUTO_CLOSE int mapping = make_user_namespace(buffer_text(&uids), buffer_text(&gids));
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)mapping};
    return mapping < 0 ? -1 : mount_setattr(mount, "", AT_EMPTY_PATH, &attributes, sizeof(attributes));
}

static int mount_volume(const struct volume *volume, const struct owners *owners, const char *target, struct error *err)
{
    bool moves_ids = owners->first_host_id || owners->is_nested || owners->uids[0] != owners->uids[1] ||
                     owners->gids[0] != owners->gids[1];
    AUTO_CLOSE int mount = loop_mount(volume->loop.path);
    if (mount >= 0 && moves_ids && shift_ids(mount, owners) < 0)
        return fail(err, ERROR_UNSUPPORTED, NO_VOLUMES "id-mapped mounts need Linux 5.12: %s; " NO_VOLUMES_ADVICE,
                    strerror(errno));
    if (mount < 0 || mkdir(target, 0755) < 0 || mount_attach(mount, AT_FDCWD, target) < 0)
        return fail_errno(err, "cannot mount the session's volume");
    return 0;
}

static int mount_volumes(const struct launch *launch, struct error *err)
{
    const struct account_ids *ids = &launch->image->user.account.ids;
    const struct owners of_root = image_owners(launch);
    const struct owners of_directories = {
        of_root.first_host_id, of_root.is_nested, {SANDBOX_UID, ids->uid}, {SANDBOX_GID, ids->gid}};
    if (launch->plan->role->writable_root && mount_volume(launch->volume, &of_root, STAGE_ROOT_VOLUME, err) < 0)
        return -1;
    return mount_volume(launch->volume, &of_directories, STAGE_PATH "/volume", err);
}

struct job_directory {
    const char *backing; /* on the stage; it holds `files` and, for an overlay, `work` */
    int starting_files;  /* -1 if the image has none */
    struct stat status;  /* of those */
};

static const char *on_stage(struct arena *arena, const struct job_directory *directory, const char *name)
{
    return arena_format(arena, STAGE_PATH "/%s/%s", directory->backing, name);
}

static int mount_in_memory(struct arena *arena, const struct launch *launch, const struct job_directory *directory)
{
    const char *options = arena_format(arena, "mode=755,size=%" PRIu64, launch->plan->limits.value[LIMIT_DISK]);
    const char *point = on_stage(arena, directory, "");
    return mkdir(point, 0755) < 0 ? -1 : mount("tmpfs", point, "tmpfs", MS_NOSUID | MS_NODEV, options);
}

/* Root needs to own nothing, so it finds the directory as the image or an earlier sandbox has left it. */
static int make_top(struct arena *arena, const struct launch *launch, const struct job_directory *directory)
{
    const struct account_ids *ids = &launch->image->user.account.ids;
    const struct owners owners = image_owners(launch);
    const char *files = on_stage(arena, directory, "files");
    const struct stat *built = directory->starting_files < 0 ? NULL : &directory->status;
    if (mkdir(on_stage(arena, directory, ""), 0755) < 0 && errno != EEXIST)
        return -1;
    bool is_new = mkdir(files, 0755) == 0;
    if (is_new ? built && chmod(files, (built->st_mode & 07777) | S_IRWXU) < 0 : errno != EEXIST)
        return -1;
    if (ids->uid == 0 && !is_new)
        return 0;
    if (ids->uid == 0 && built)
        return owners_apply(&owners, AT_FDCWD, files, built->st_uid, built->st_gid);
    return lchown(files, owners_host_id(&owners, ids->uid), owners_host_id(&owners, ids->gid));
}

/* Without an id-mapped mount, the image's files belong to no user of the sandbox, as they do in its root. */
static int mount_overlay(struct arena *arena, const struct launch *launch, const struct job_directory *directory,
                         const char *target)
{
    const struct owners owners = starting_files_owners(launch, &directory->status);
    const char *lower = arena_format(arena, "%s-image", target), *work = on_stage(arena, directory, "work");
    if (mkdir(target, 0755) < 0 || mkdir(lower, 0755) < 0 || (mkdir(work, 0700) < 0 && errno != EEXIST))
        return -1;
    if (owners_mount(&owners, directory->starting_files, lower) < 0)
        lower = arena_format(arena, "/proc/self/fd/%d", directory->starting_files);
    const char *options = arena_format(arena, "lowerdir=%s,upperdir=%s,workdir=%s," UPPER_LAYER_OPTIONS, lower,
                                       on_stage(arena, directory, "files"), work);
    return mount("overlay", target, "overlay", MS_NOSUID | MS_NODEV, options);
}

static int add_directory(struct arena *arena, const char *name, const char *path, int image, struct config *config,
                         struct error *err)
{
    const struct launch *launch = config->launch;
    AUTO_CLOSE int starting_files = starting_files_open(image, path);
    struct job_directory directory = {.backing = arena_format(arena, launch->volume ? "volume/%s" : "%s-changes", name),
                                      .starting_files = starting_files};
    /* The runtime then mounts a tmpfs of its own, which on gVisor and Kata is much faster. */
    if (!launch->volume && starting_files < 0)
        return 0;
    if ((starting_files >= 0 && fstat(starting_files, &directory.status) < 0) ||
        (!launch->volume && mount_in_memory(arena, launch, &directory) < 0) || make_top(arena, launch, &directory) < 0)
        return fail_errno(err, "cannot give the job its %s", name);
    const char *source = starting_files < 0 ? arena_format(arena, "%s/files", directory.backing) : name;
    if (starting_files >= 0 &&
        mount_overlay(arena, launch, &directory, arena_format(arena, STAGE_PATH "/%s", name)) < 0)
        return fail(err, ERROR_SYSTEM, "cannot show the image's %.300s: %s; " OVERLAY_ADVICE, path, strerror(errno));
    /* Kata mistakes any source beneath /dev for a device. */
    const char *top = launch->class->backend->kernel == KERNEL_GUEST ? STAGE_ALIAS : STAGE_PATH;
    struct config_mount *mount = ARENA_PUSH(arena, config->job_directories, config->job_directory_count);
    *mount = (struct config_mount){.path = path, .type = "bind", .source = arena_format(arena, "%s/%s", top, source)};
    for (const char *const *option = KEYS("bind", "rw", "nosuid", "nodev"); *option; option++)
        names_add(arena, &mount->options, *option);
    return 0;
}

int job_directories_mount(struct arena *arena, int image, struct config *config, struct error *err)
{
    const struct launch *launch = config->launch;
    const struct image_user *user = &launch->image->user;
    if ((launch->volume && mount_volumes(launch, err) < 0) ||
        (user->home_mount && add_directory(arena, "home", user->home_mount, image, config, err) < 0))
        return -1;
    return add_directory(arena, "workspace", SANDBOX_WORKSPACE, image, config, err);
}
