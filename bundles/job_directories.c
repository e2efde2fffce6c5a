#include "bundles/job_directories.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/image.h"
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

static int mount_volume(const struct volume *volume, const struct owners *owners, struct error *err)
{
    AUTO_CLOSE int mount = loop_mount(volume->loop.path);
    if (mount >= 0 && (owners->first_host_id || owners->is_nested) && shift_ids(mount, owners) < 0)
        return fail(err, ERROR_UNSUPPORTED, NO_VOLUMES "id-mapped mounts need Linux 5.12: %s; " NO_VOLUMES_ADVICE,
                    strerror(errno));
    if (mount < 0 || mkdir(STAGE_VOLUME, 0755) < 0 || mount_attach(mount, AT_FDCWD, STAGE_VOLUME) < 0)
        return fail_errno(err, "cannot mount the session's volume");
    return 0;
}

static int add_directory(struct arena *arena, const char *name, const char *path, const struct owners *owners,
                         struct config *config, struct error *err)
{
    const char *files = arena_format(arena, "volume/%s/files", name);
    const struct account_ids *ids = &config->launch->image->user.account.ids;
    AUTO_CLOSE int stage = open(STAGE_PATH, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (make_directories(stage, files, 0755, err) < 0)
        return -1;
    if (fchownat(stage, files, owners_host_id(owners, ids->uid), owners_host_id(owners, ids->gid), AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno(err, "cannot give the job its %s", name);
    /* Kata mistakes any source beneath /dev for a device. */
    const char *top = config->launch->class->backend->kernel == KERNEL_GUEST ? STAGE_ALIAS : STAGE_PATH;
    struct config_mount *mount = ARENA_PUSH(arena, config->job_directories, config->job_directory_count);
    *mount = (struct config_mount){.path = path, .type = "bind", .source = arena_format(arena, "%s/%s", top, files)};
    for (const char *const *option = KEYS("bind", "rw", "nosuid", "nodev"); *option; option++)
        names_add(arena, &mount->options, *option);
    return 0;
}

int job_directories_mount(struct arena *arena, struct config *config, struct error *err)
{
    const struct launch *launch = config->launch;
    const struct image_user *user = &launch->image->user;
    const struct owners owners = {.first_host_id = image_owners(launch).first_host_id, .is_nested = user->is_nested};
    if (!launch->volume)
        return 0;
    if (mount_volume(launch->volume, &owners, err) < 0 ||
        (user->home_mount && add_directory(arena, "home", user->home_mount, &owners, config, err) < 0))
        return -1;
    return add_directory(arena, "workspace", SANDBOX_WORKSPACE, &owners, config, err);
}
