#include "test/unit/support.h"

#include <fcntl.h>
#include <stdlib.h>

#include "backends/table.h"
#include "runtime/base/files.h"

struct arena test_arena;
struct error err;

static struct arena **arenas;
static size_t arena_count;
static const char *scratch;

void end_test(void)
{
    if (scratch)
        remove_tree(AT_FDCWD, scratch);
    for (size_t i = 0; i < arena_count; i++)
        arena_free(arenas[i]);
    arena_free(&test_arena);
}

const char *scratch_directory(void)
{
    if (!scratch)
        scratch = mkdtemp(FORMAT("/tmp/runtier-test-XXXXXX"));
    cr_assert(scratch);
    return scratch;
}

static void free_at_end(struct arena *arena)
{
    arenas = arena_grow(&test_arena, arenas, arena_count, sizeof(struct arena *));
    arenas[arena_count++] = arena;
}

const struct policy *read_policy(const char *text)
{
    struct policy *policy = arena_alloc(&test_arena, 1, sizeof(*policy));
    AUTO_BUFFER struct buffer copy = {0};
    buffer_add(&copy, text);
    free_at_end(&policy->arena);
    return policy_parse(policy, "/conf/p.yaml", &copy, backend_table, &err) == 0 ? policy : NULL;
}

const struct request *read_request(const char *text)
{
    struct request *request = arena_alloc(&test_arena, 1, sizeof(*request));
    struct buffer copy = {0};
    for (; *text; text++)
        buffer_append(&copy, *text == '\'' ? "\"" : text, 1);
    free_at_end(&request->arena);
    return request_parse(request, &copy, &err) == 0 && request_check(request, &err) == 0 ? request : NULL;
}

const struct plan *make_plan(const struct policy *policy, const char *request_text)
{
    cr_assert(policy, "%s", err.message);
    const struct request *request = read_request(request_text);
    struct plan *plan = arena_alloc(&test_arena, 1, sizeof(*plan));
    free_at_end(&plan->arena);
    return request && plan_make(plan, policy, request, &err) == 0 ? plan : NULL;
}

unsigned random_below(unsigned bound)
{
    static uint64_t state = 0x72756e74696572;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(state >> 33) % bound;
}

const char *pick(const char *const *choices)
{
    return choices[random_below((unsigned)names_of(choices).count)];
}
