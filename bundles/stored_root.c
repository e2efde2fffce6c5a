#include "bundles/stored_root.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bundles/host_root.h"
#include "bundles/image.h"
#include "bundles/image_overrides.h"
#include "bundles/stage.h"
#include "bundles/upper_layer.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/wire/layout.h"

#define ID_MAPPED_IMAGE STAGE_PATH "/image"

int stored_root_mount(struct arena *arena, const struct launch *launch, struct root_layers layers,
                      const struct views *views, const char *overrides_path, const char *target, struct error *err)
{
    struct owners owners = image_owners(launch);
    AUTO_CLOSE int dir = open(overrides_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (image_overrides_write(dir, layers.stored, launch, views, err) < 0)
        return -1;
    const char *upper_options = upper_layer_mount(arena, launch, views, dir);
    if (!upper_options || mkdir(ID_MAPPED_IMAGE, 0755) < 0)
        return fail_errno(err, "cannot make the layers of the sandbox's root");

    /*
     * No other flags are set, because runsc remounts the root without them, which its user namespace would not allow.
     */
    const char *above = arena_format(arena, "lowerdir=%s:/proc/self/fd/%d", overrides_path, layers.generated);
    unsigned long flags = *upper_options ? 0 : MS_RDONLY;
    if (owners_mount(&owners, layers.stored, ID_MAPPED_IMAGE) == 0 &&
        mount("overlay", target, "overlay", flags,
              arena_format(arena, "%s:" ID_MAPPED_IMAGE "%s", above, upper_options)) == 0)
        return 0;
    if (launch->plan->role->writable_root || owners.is_nested)
        return fail(err, ERROR_UNSUPPORTED,
                    "cannot mount the image with its owners: %s; %s needs Linux 5.19, and the state directory on a "
                    "file system with id-mapped mounts, such as ext4, XFS or Btrfs",
                    strerror(errno), owners.is_nested ? "the role's `user`" : "writable_root");
    /*
     * Without an id-mapped mount, the files belong to no user of the sandbox, so the job can read only what everyone
     * may.
     */
    if (mount("overlay", target, "overlay", flags,
              arena_format(arena, "%s:/proc/self/fd/%d%s", above, layers.stored, upper_options)) < 0)
        return fail(err, ERROR_SYSTEM, "cannot mount the image: %s; " OVERLAY_ADVICE, strerror(errno));
    return 0;
}

int stored_root_copy(struct arena *arena, const struct launch *launch, const struct views *views, const char *target,
                     struct error *err)
{
    AUTO_BUFFER struct buffer output = {0};
    struct owners owners = image_owners(launch);
    const char *source = launch->image->stored_path, *copier = find_program(arena, "cp");
    if (!copier)
        return fail(err, ERROR_SYSTEM, "copying the image needs GNU cp; install coreutils");
    if (run_for_output(KEYS(copier, "--archive", "--reflink=auto", "--no-target-directory", "--", source, target),
                       clock_now() + 3600 * SECOND, &output, err) < 0)
        return fail_within(err, "cannot copy the image (%.500s)", buffer_text(&output));
    AUTO_CLOSE int stored = open(source, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int copy = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (stored < 0 || copy < 0 || owners_shift_tree(&owners, copy, ".") < 0 || fchmod(copy, 0755) < 0 ||
        remove_tree(copy, &SANDBOX_PRIVATE[1]) < 0)
        return fail_errno(err, "cannot give the copy of the image its owners");
    return image_overrides_write(copy, stored, launch, views, err) < 0
               ? -1
               : host_root_write_helpers(copy, &(struct digest){0}, err);
}
