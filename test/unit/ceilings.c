/* Finding the memory limits on runtier itself, in trees laid out as cgroup v1 and v2 lay them out. */
#include <fcntl.h>
#include <string.h>

#include "backends/local/cgroup_ceiling.h"
#include "runtime/base/files.h"
#include "test/unit/support.h"

SUITE(ceilings);

static void put(const char *cgroup, const char *file, const char *text)
{
    const char *directory = FORMAT("%s/%s", scratch_directory(), cgroup);
    cr_assert(make_directories(AT_FDCWD, directory, 0700, &err) == 0);
    cr_assert(create_file(AT_FDCWD, FORMAT("%s/%s", directory, file), 0600, text, strlen(text), &err) == 0);
}

static void expect_ceilings(const char *type, const char *root, const char *memberships, uint64_t own,
                            uint64_t sandboxes)
{
    struct mount_entry mount = {.root = root, .point = scratch_directory(), .type = type};
    struct memory_ceilings found = cgroup_memory_ceilings_in(&mount, memberships, "/runtier");
    cr_assert(found.own == own && found.sandboxes == sandboxes, "%s: %llu and %llu", memberships,
              (unsigned long long)found.own, (unsigned long long)found.sandboxes);
}

Test(ceilings, v2_has_the_lowest_of_all_ancestors)
{
    put("a", "memory.max", "700\n");
    put("a/b", "memory.max", "max\n");
    put("a/b/c", "memory.max", "900\n");
    put("a/slow", "memory.high", "300\n");
    put("free", "memory.max", "max\n");
    expect_ceilings("cgroup2", "/", "1:name=systemd:/free\n0::/a/b/c", 700, NO_CEILING);
    expect_ceilings("cgroup2", "/", "0::/a/slow", 300, NO_CEILING);
    expect_ceilings("cgroup2", "/", "0::/free", NO_CEILING, NO_CEILING);
    put("runtier", "memory.max", "500\n");
    expect_ceilings("cgroup2", "/", "0::/free", NO_CEILING, 500);
}

Test(ceilings, a_containers_limit_is_on_its_sandboxes_too)
{
    put(".", "memory.max", "700\n");
    put("init", "memory.max", "600\n");
    expect_ceilings("cgroup2", "/", "0::/", 700, 700);
    expect_ceilings("cgroup2", "/", "0::/init", 600, 700);
    expect_ceilings("cgroup2", "/pods/x", "0::/pods/x/init", 600, 700);
    expect_ceilings("cgroup2", "/pods/x", "0::/pods/xinit", 700, 700);
    expect_ceilings("cgroup2", "/", "0::/../init", 700, 700);
}

Test(ceilings, v1_also_has_ancestors_that_are_out_of_sight)
{
    put(".", "memory.limit_in_bytes", "9223372036854771712\n");
    put("a", "memory.limit_in_bytes", "600\n");
    expect_ceilings("cgroup", "/docker/x", "5:cpu:/docker/x/a\n4:memory:/docker/x\n0::/a", NO_CEILING, NO_CEILING);
    put(".", "memory.stat", "cache 1\nhierarchical_memory_limit 700\nhierarchical_memsw_limit 5\n");
    expect_ceilings("cgroup", "/docker/x", "4:memory:/docker/x", 700, 700);
    expect_ceilings("cgroup", "/docker/x", "4:blkio,memory:/docker/x/a", 600, 700);
}
