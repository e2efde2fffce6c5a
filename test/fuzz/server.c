/* What reaches the server: a client's method and URL, and the tree that a front passes to its privileged part. */
#include <string.h>

#include "cmd/front/routes.h"
#include "runtime/serving/tree.h"
#include "test/fuzz/targets.h"

void fuzz_tree(const char *bytes, size_t length)
{
    CLEANUP(request_free) struct request request = {0};
    AUTO_BUFFER struct buffer packed = {0};
    const struct node *map, *copy;
    struct error err = {0};
    if (tree_unpack_map(&request.arena, &(struct buffer){(char *)bytes, length}, 1, &map, &err) < 0) {
        check_refusal(&err);
        return;
    }
    tree_pack_members(&packed, map, KEYS(NULL), false);
    CHECK(tree_unpack_map(&request.arena, &packed, 1, &copy, &err) == 0);
    struct digest before = tree_digest(map), after = tree_digest(copy);
    CHECK(strcmp(before.hex, after.hex) == 0);
    if (request_read(&request, map, &err) == 0)
        check_planning(sample_policy(), &request);
    else
        check_refusal(&err);
}

/* METHOD URL */
void fuzz_routes(const char *bytes, size_t length)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer allowed = {0};
    struct bytes rest = {bytes, length}, method = take_until(&rest, ' ');
    const char *url = arena_copy(&arena, rest.data, rest.length);
    struct call call = {0};
    struct error err = {0};
    if (route_find(arena_copy(&arena, method.data, method.length), url, &call, &allowed, &err) < 0) {
        check_refusal(&err);
        return;
    }
    CHECK(call.operation >= OPERATION_RUN && call.operation <= OPERATION_OPENAPI && call.operation != OPERATION_IDLE);
    CHECK(strnlen(call.target, sizeof(call.target)) < sizeof(call.target) && !strchr(call.target, '/'));
    CHECK(strstr(url, call.target) && strstr(url, call.path));
    if (call.path[0] && !path_workspace_fault(call.path))
        CHECK(call.path[0] != '/' && !path_has_parent_step(call.path));
}
