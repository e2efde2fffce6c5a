#include "test/e2e/small_image.h"

#include <linux/magic.h>
#include <sys/vfs.h>

const char *on_host(const char *script)
{
    struct outcome outcome = run_with_input("", KEYS("sh", "-ec", script));
    cr_assert_eq(outcome.exit_code, 0, "%s", outcome.err);
    return outcome.out;
}

/* An overlay has no id-mapped mounts, and neither has tmpfs before Linux 6.3. */
static void give_the_store_a_disk(void)
{
    struct statfs here;
    cr_assert(statfs(".", &here) == 0);
    if (exists("state") || (here.f_type != TMPFS_MAGIC && here.f_type != OVERLAYFS_SUPER_MAGIC))
        return;
    enter_private_mounts();
    on_host(FORMAT("truncate -s 64M disk; %s -q disk; mkdir state; mount -o loop disk state",
                   require_program("mkfs.ext4")));
}

const char *add_image(const char *name, const char *fill, const char *settings)
{
    give_the_store_a_disk();
    require_program("umoci");
    require_file("/bin/busybox", "busybox-static");
    on_host(FORMAT("rm -rf root layout; mkdir root; (cd root; %s); umoci init --layout layout\n"
                   "umoci new --image layout:a; umoci insert --image layout:a root /; umoci config --image layout:a %s",
                   fill, settings));
    struct outcome imported = RUNTIER("image", "import", "--json", name, "oci:layout");
    cr_assert_eq(imported.exit_code, 0, "%s", imported.out);
    return at(imported, "digest");
}
