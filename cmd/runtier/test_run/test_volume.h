/* A volume for test runs. It lies in a temporary store, so `gc` removes it if this process is killed. */
#pragma once

#include "bundles/volumes/store.h"
#include "bundles/volumes/volume.h"

struct test_volume {
    struct temporary_store temporary;
    int dir;
    uint64_t disk;
    struct volume volume;
};

#define TEST_VOLUME_CLOSED \
    ((struct test_volume){.temporary = TEMPORARY_STORE_CLOSED, .dir = -1, .volume = VOLUME_CLOSED})

/* Makes and mounts it, as for a new session. Close it whether or not this fails. */
int test_volume_open(struct test_volume *test, const struct state *state, uint64_t disk, struct error *err);
/* Unmounts it and mounts it again, as a pause and a resumption do. Its sandbox must have gone. */
int test_volume_remount(struct test_volume *test, struct error *err);
void test_volume_close(struct test_volume *test);
