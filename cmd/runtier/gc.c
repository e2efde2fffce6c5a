/* `runtier gc`. */
#include <errno.h>
#include <unistd.h>

#include "backends/table.h"
#include "bundles/image.h"
#include "bundles/volumes/store.h"
#include "cmd/runtier/verbs.h"
#include "cmd/runtier/verify/canaries.h"
#include "engine/engine.h"
#include "runtime/audit/retention.h"
#include "seccomp/filter.h"
#include "server/keys/key_directory.h"

struct gc_totals {
    size_t sandboxes, volumes, cache_entries;
    struct retention_totals expired;
};

static int collect(struct engine *engine, const struct policy *policy, struct gc_totals *totals, struct error *err)
{
    canaries_sweep();
    if (access(engine->state_path, F_OK) < 0 && errno == ENOENT)
        return 0;
    if (engine_open(engine, policy, err) < 0)
        return -1;
    /* A sandbox whose volume is frozen cannot end. */
    volumes_recover(&engine->state);
    if (backends_sweep(&engine->mounts, &engine->audit, &totals->sandboxes, err) < 0 ||
        volumes_sweep(&engine->state, &totals->volumes, err) < 0 ||
        images_collect_garbage(&engine->state, &totals->cache_entries, err) < 0)
        return -1;
    if (keys_collect_garbage(&engine->state, &totals->cache_entries, err) < 0 ||
        (policy && retention_apply(&engine->audit, &policy->server.retention, &totals->expired, err) < 0))
        return -1;
    return filters_collect_garbage(&engine->state, &totals->cache_entries, err);
}

int verb_gc(struct invocation *invocation)
{
    CLEANUP(policy_free) struct policy policy = {0};
    CLEANUP(engine_close) struct engine engine;
    struct gc_totals totals = {0};
    struct error err;
    /* The policy is only needed for the audit log, so a broken one does not stop the rest of the cleaning. */
    bool has_policy = policy_load(&policy, option_policy_path(invocation), backend_table, &err) == 0;
    if (!has_policy)
        say("warning: %s", err.message);
    if (engine_survey(&engine, option_state_path(invocation), &err) < 0 ||
        collect(&engine, has_policy ? &policy : NULL, &totals, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);

    if (wants_json(invocation)) {
        struct json json = report_begin();
        json_bool(&json, "ok", true);
        json_integer(&json, "sandboxes", (int64_t)totals.sandboxes);
        json_integer(&json, "volumes", (int64_t)totals.volumes);
        json_integer(&json, "cache_entries", (int64_t)totals.cache_entries);
        json_integer(&json, "audit_files", (int64_t)totals.expired.files);
        json_integer(&json, "kept_runs", (int64_t)totals.expired.kept_runs);
        report_end(&json);
    } else {
        printf("Cleared abandoned sandboxes: %zu, old cache entries: %zu, abandoned volumes: %zu\n", totals.sandboxes,
               totals.cache_entries, totals.volumes);
        if (totals.expired.files || totals.expired.kept_runs)
            printf("Deleted by retention: audit files: %zu, runs' kept copies: %zu\n", totals.expired.files,
                   totals.expired.kept_runs);
    }
    return 0;
}
