#include "server/monitor/ended_sessions.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"

enum { BUCKET_COUNT = 1024, ENTRIES_PER_BUCKET = 8 };

struct entry {
    int64_t ended_ms; /* 0 in an empty place */
    char key[DIGEST_HEX_LENGTH];
    char why[440];
};

struct bucket {
    struct digest key;
    off_t offset;
    struct entry entries[ENTRIES_PER_BUCKET];
};

static int file = -1;

void ended_sessions_open(const struct volume_store *store)
{
    /* The name has the format's version. */
    AUTO_CLOSE int dir = volume_store_open(store, &(struct error){0});
    file = openat(dir, "ended.1", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

void ended_sessions_close(void)
{
    close_fd(&file);
}

/* Returns the key's entry in its bucket, or NULL. */
static struct entry *read_bucket(struct bucket *bucket, const char *caller, const char *key)
{
    AUTO_FREE char *both = xformat("%s %s", key, caller);
    *bucket = (struct bucket){.key = digest_of(both, strlen(both))};
    bucket->offset =
        (off_t)(strtoul(bucket->key.hex + DIGEST_HEX_LENGTH - 8, NULL, 16) % BUCKET_COUNT * sizeof(bucket->entries));
    if (pread(file, bucket->entries, sizeof(bucket->entries), bucket->offset) <= 0)
        return NULL;
    for (struct entry *entry = bucket->entries; entry < bucket->entries + ENTRIES_PER_BUCKET; entry++)
        if (memcmp(entry->key, bucket->key.hex, sizeof(entry->key)) == 0)
            return entry;
    return NULL;
}

void ended_sessions_note(const char *caller, const char *key, const char *why)
{
    struct bucket bucket;
    struct entry *place = read_bucket(&bucket, caller, key);
    if (!place && !why)
        return;
    if (!place) {
        place = bucket.entries;
        for (struct entry *entry = bucket.entries; entry < bucket.entries + ENTRIES_PER_BUCKET; entry++)
            place = entry->ended_ms < place->ended_ms ? entry : place;
    }
    *place = (struct entry){0};
    if (why) {
        place->ended_ms = clock_epoch_ms();
        memcpy(place->key, bucket.key.hex, sizeof(place->key));
        snprintf(place->why, sizeof(place->why), "%.*s", (int)sizeof(place->why) - 1, why);
    }
    (void)!pwrite(file, place, sizeof(*place), bucket.offset + (place - bucket.entries) * (off_t)sizeof(*place));
}

const char *ended_sessions_find(const char *caller, const char *key)
{
    static struct bucket bucket;
    struct entry *entry = read_bucket(&bucket, caller, key);
    if (entry)
        entry->why[sizeof(entry->why) - 1] = '\0';
    return entry ? entry->why : NULL;
}
