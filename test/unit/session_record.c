/* The record beside a volume, which is a stored format. */
#include "server/planning/session_record.h"

#include "runtime/base/files.h"
#include "test/unit/support.h"

SUITE(session_record);

#define ID "9ed5b5aa137cb10f7e62ebe7"
#define HEX "e1a73048d827712162cf0a65dd08dc72794b95930dd8ee3baf986b9729f57313"

/* Every later release must read this. */
static const char version_1[] =
    "{\"version\": 1, \"caller\": \"ci\", \"origin\": null, \"policy\": \"/etc/runtier/policy.yaml\","
    " \"created_ms\": 1798622853265, \"expires_ms\": 1799227653265, \"request\": {\"name\": \"work\"},"
    " \"role\": \"coder\", \"tier\": \"hardened\", \"image\": \"small\", \"image_digest\": \"sha256:" HEX "\","
    " \"limits\": {\"timeout\": \"1m\", \"memory\": \"128Mi\", \"cpus\": \"500m\", \"disk\": \"1Gi\"},"
    " \"had\": {\"network\": [\"a.test:80\"], \"secrets\": [\"key\"], \"mounts\": [\"/srv\"], \"writable_root\": "
    "true}}";

static int store_and_read(struct session_record *record, const char *text, size_t length, const char *caller)
{
    CLEANUP(state_close) struct state state;
    cr_assert(state_open(&state, scratch_directory(), STATE_EXISTING, &err) == 0);
    AUTO_CLOSE int dir = state_directory(&state, "volumes/snapshots/" ID, &err);
    cr_assert(remove_tree(dir, VOLUME_RECORD) == 0 && create_file(dir, VOLUME_RECORD, 0600, text, length, &err) == 0);
    return session_record_read(record, &(struct volume_store){&state}, VOLUME_OF_SNAPSHOT, ID, caller, &err);
}

static void expect_version_1(const struct session_record *record)
{
    expect_text(record->role, "coder");
    expect_text(record->image_digest.hex, HEX);
    expect_text(node_text(record->request, "name", ""), "work");
    expect_text(FORMAT("%s %s %s", record->network.items[0], record->secrets.items[0], record->mounts.items[0]),
                "a.test:80 key /srv");
    cr_assert(record->writable_root && !record->origin && record->expires_ms == 1799227653265);
    cr_assert(record->limits.value[LIMIT_DISK] == 1 << 30 && record->limits.value[LIMIT_CPUS] == 500);
}

Test(session_record, version_1_is_read_and_written_again_whole)
{
    CLEANUP(session_record_free) struct session_record first, second;
    AUTO_BUFFER struct buffer text = {0};
    cr_assert(store_and_read(&first, version_1, strlen(version_1), "ci") == 0, "%s", err.message);
    expect_version_1(&first);
    session_record_format(&first, &text);
    cr_assert(store_and_read(&second, text.data, text.length, "ci") == 0, "%s", err.message);
    expect_version_1(&second);
}

Test(session_record, one_that_is_anothers_or_cut_short_is_not_read)
{
    struct session_record record;
    cr_assert(store_and_read(&record, version_1, strlen(version_1), "other") < 0 && err.code == ERROR_NOT_FOUND);
    session_record_free(&record);
    for (size_t length = 0; length < strlen(version_1); length += 17) {
        cr_assert(store_and_read(&record, version_1, length, "ci") < 0 && err.code == ERROR_SYSTEM);
        session_record_free(&record);
    }
}
