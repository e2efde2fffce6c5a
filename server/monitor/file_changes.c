#include "server/monitor/file_changes.h"

#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#include "backends/table.h"
#include "runtime/base/clock.h"
#include "server/monitor/config.h"
#include "server/monitor/drain.h"
#include "server/monitor/fronts.h"

/* A policy that was refused may have been mended in a file that the one in force does not name. */
#define RETRY_INTERVAL (30 * SECOND)

static void add_file(struct buffer *listing, const char *path)
{
    struct stat status = {0};
    if (!path)
        return;
    stat(path, &status);
    const int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    buffer_add(listing, path);
    buffer_append(listing, facts, sizeof(facts));
}

static struct digest look_at_files(void)
{
    const struct policy *policy = config_policy();
    AUTO_BUFFER struct buffer listing = {0};
    add_file(&listing, config_options()->tls_certificate);
    add_file(&listing, config_options()->tls_key);
    add_file(&listing, policy->path);
    for (size_t i = 0; i < policy->include_patterns.count; i++) {
        CLEANUP(globfree) glob_t found = {0};
        glob(policy->include_patterns.items[i], 0, NULL, &found);
        for (size_t j = 0; j < found.gl_pathc; j++)
            add_file(&listing, found.gl_pathv[j]);
    }
    return digest_of(buffer_text(&listing), listing.length);
}

/* A reload replaces the pools, so a file that was only touched should cause none. */
static bool has_same_policy(void)
{
    CLEANUP(policy_free) struct policy policy = {0};
    return policy_load(&policy, config_options()->policy_path, backend_table, &(struct error){0}) == 0 &&
           strcmp(policy.digest.hex, config_policy()->digest.hex) == 0;
}

int64_t file_changes_tick(void (*reload)(void))
{
    static struct digest last_seen, last_handled;
    static int64_t next_look, next_retry;
    if (!config_options()->watches_files || drain_has_begun())
        return NEVER;
    if (clock_now() < next_look)
        return next_look;
    struct digest seen = look_at_files();
    /* Files that have changed within the last second may be half written. */
    bool has_settled = strcmp(seen.hex, last_seen.hex) == 0;
    bool is_due = strcmp(seen.hex, last_handled.hex) != 0 || (config_last_reload_failed() && clock_now() >= next_retry);
    last_seen = seen;
    if (has_settled && is_due) {
        last_handled = seen;
        next_retry = clock_now() + RETRY_INTERVAL;
        if (!config_last_reload_failed() && has_same_policy())
            fronts_reload_certificate();
        else
            reload();
    }
    return next_look = clock_now() + SECOND;
}
