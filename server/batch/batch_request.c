#include "server/batch/batch_request.h"

#include <inttypes.h>

#include "runtime/base/node_edit.h"

#define FIXED_KEYS "role", "tier", "image", "user", "network", "secrets"
#define CODE_KEYS "language", "code", "filename", "args", "interpreter_args"
#define STDIN_KEYS "stdin", "stdin_base64"
#define DEFAULT_KEYS CODE_KEYS, STDIN_KEYS, "argv", "cwd", "collect"
/* A job's own members of these maps replace the batch's one by one. */
#define MERGED_KEYS "limits", "env", "labels"

int batch_request_open(struct batch_request *batch, const struct node *top, const struct job_list *jobs,
                       struct error *err)
{
    const struct document document = {.code = ERROR_INVALID_REQUEST, .arena = &batch->arena};
    struct field root = field_root(&document, top), concurrency = field_get(&root, "concurrency");
    batch->top = top;
    batch->job_count = jobs->count;
    batch->has_setup = field_present(MEMBER(&root, "setup"));
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        if (node_get(top, limit_name(key)))
            return field_fail(MEMBER(&root, limit_name(key)), err, "unknown field; it belongs inside \"limits\"");
    if (field_map(&root,
                  KEYS("jobs", "setup", "files", "preload", "concurrency", FIXED_KEYS, DEFAULT_KEYS, MERGED_KEYS),
                  err) < 0 ||
        field_require(MEMBER(&root, "jobs"), err) < 0 || field_list(MEMBER(&root, "jobs"), 0, err) < 0 ||
        field_map(MEMBER(&root, "setup"), NULL, err) < 0 ||
        preloads_read(MEMBER(&root, "preload"), &batch->preloads, err) < 0 ||
        field_unsigned(&concurrency, BATCH_CONCURRENCY_MAX, &batch->concurrency, err) < 0)
        return -1;
    if (field_present(&concurrency) && batch->concurrency == 0)
        return field_fail(&concurrency, err, "at least one job must run at a time");
    return job_list_make_index(jobs, &batch->contents, &batch->index, err);
}

void batch_request_free(struct batch_request *batch)
{
    spool_free(&batch->contents);
    spool_free(&batch->index);
    arena_free(&batch->arena);
}

static bool has(const struct node *map, const char *key)
{
    return node_get(map, key) && node_get(map, key)->kind != NODE_NULL;
}

static const struct node *with_defaults(struct arena *arena, const struct node *own, const struct node *top,
                                        const char *const *keys)
{
    for (; *keys; keys++)
        if (!has(own, *keys) && has(top, *keys))
            own = node_with(arena, own, *keys, node_get(top, *keys));
    return own;
}

/* One that is no map is left as it is, for the request's reader to refuse. */
static const struct node *with_merged_maps(struct arena *arena, const struct node *own, const struct node *top)
{
    for (const char *const *key = KEYS(MERGED_KEYS); *key; key++) {
        const struct node *map = node_get(own, *key), *defaults = node_get(top, *key);
        if (!has(own, *key) || map->kind != NODE_MAP || !has(top, *key))
            continue;
        const struct node *merged = defaults;
        for (size_t i = 0; i < map->count; i++)
            if (map->members[i].value->kind != NODE_NULL)
                merged = node_with(arena, merged, map->members[i].key, map->members[i].value);
        own = node_with(arena, own, *key, merged);
    }
    return with_defaults(arena, own, top, KEYS(MERGED_KEYS));
}

/* A job's own kind of program or input replaces the batch's other kind. */
static const struct node *with_job_defaults(struct arena *arena, const struct node *own, const struct node *top)
{
    if (!has(own, "argv") && (has(own, "code") || !has(top, "argv")))
        own = with_defaults(arena, own, top, KEYS(CODE_KEYS));
    if (!has(own, "code"))
        own = with_defaults(arena, own, top, KEYS("argv"));
    if (!has(own, "stdin") && !has(own, "stdin_base64"))
        own = with_defaults(arena, own, top, KEYS(STDIN_KEYS));
    return with_defaults(arena, own, top, KEYS("cwd", "collect"));
}

static int check_own_keys(const struct node *own, struct error *err)
{
    for (const char *const *key = KEYS(FIXED_KEYS); *key; key++)
        if (has(own, *key))
            return fail(err, ERROR_INVALID_REQUEST, "%s: it is the same for all of a batch's jobs; put it at the top",
                        *key);
    return has(own, "key") ? fail(err, ERROR_INVALID_REQUEST, "key: a batch's job cannot have one; remove it") : 0;
}

static int make_tree(struct arena *arena, const struct batch_request *batch, int64_t index, const struct node **tree,
                     struct error *err)
{
    static const struct node empty = {.kind = NODE_MAP};
    const struct node *own = index == BATCH_SETUP ? node_get(batch->top, "setup") : &empty;
    if ((index >= 0 && job_list_read(&batch->contents, &batch->index, (uint64_t)index, arena, &own, err) < 0) ||
        check_own_keys(own, err) < 0)
        return -1;
    if (index >= 0)
        own = with_job_defaults(arena, own, batch->top);
    if (index == BATCH_BASE)
        own = with_defaults(arena, own, batch->top, KEYS("files"));
    *tree = with_defaults(arena, with_merged_maps(arena, own, batch->top), batch->top, KEYS(FIXED_KEYS));
    return 0;
}

int batch_fail_within(int64_t index, struct error *err)
{
    if (index >= 0)
        return fail_within(err, "jobs[%" PRId64 "]", index);
    return index == BATCH_SETUP ? fail_within(err, "setup") : -1;
}

int batch_job_read(struct batch_job *job, const struct batch_request *batch, int64_t index, struct error *err)
{
    static const char *const placeholder[] = {"true", NULL};
    struct request *request = &job->request;
    const struct node *tree;
    *job = (struct batch_job){.request.contents = &batch->contents};
    if (make_tree(&request->arena, batch, index, &tree, err) < 0 || request_read(request, tree, err) < 0)
        return batch_fail_within(index, err);
    if (index == BATCH_BASE) {
        request->has_argv = true;
        request->argv = names_of(placeholder);
    } else if (index == BATCH_TEMPLATE) {
        request->language = PYTHON_LANGUAGE;
        request->code.data = "";
    } else if (index == BATCH_SETUP && bytes_are_present(request->code) && !request->filename) {
        /* Or each job would find it among its files. */
        request->filename = FILENAME_OUTSIDE;
    }
    return 0;
}

int batch_job_plan(struct batch_job *job, const struct batch_request *batch, int64_t index, const struct policy *policy,
                   const struct image_catalog *catalog, struct error *err)
{
    if (batch_job_read(job, batch, index, err) < 0)
        return -1;
    return plan_make_with_catalog(&job->plan, policy, &job->request, catalog, err) < 0 ? batch_fail_within(index, err)
                                                                                       : 0;
}

void batch_job_free(struct batch_job *job)
{
    plan_free(&job->plan);
    request_free(&job->request);
}
