#include "cmd/runtier/test_run/test_volume.h"

#include "runtime/base/files.h"

static int mount_and_reserve(struct test_volume *test, enum claimant claimant, struct error *err)
{
    if (volume_open(&test->volume, test->temporary.store.state, test->dir, test->disk, err) < 0)
        return -1;
    return volume_reserve(&test->volume, claimant, err) < 0 ? -1 : 0;
}

int test_volume_open(struct test_volume *test, const struct state *state, uint64_t disk, struct error *err)
{
    *test = TEST_VOLUME_CLOSED;
    test->disk = disk;
    if (volumes_check_host(err) < 0 || temporary_store_begin(&test->temporary, state, err) < 0 ||
        (test->dir = temporary_store_add(&test->temporary, err)) < 0 || volume_create(state, test->dir, disk, err) < 0)
        return -1;
    return mount_and_reserve(test, FOR_NEW_FILES, err);
}

int test_volume_remount(struct test_volume *test, struct error *err)
{
    volume_close(&test->volume, true);
    return mount_and_reserve(test, FOR_EXISTING_SESSION, err);
}

void test_volume_close(struct test_volume *test)
{
    volume_close(&test->volume, false);
    close_fd(&test->dir);
    temporary_store_end(&test->temporary);
}
