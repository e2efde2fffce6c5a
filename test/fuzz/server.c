/* What reaches the server: a client's method, URL and body; and what a front and the rest of it send each other. */
#include <string.h>
#include <sys/param.h>

#include "cmd/front/renderer.h"
#include "cmd/front/routes.h"
#include "server/batch/batch_request.h"
#include "server/protocol/request_reader.h"
#include "server/protocol/tree.h"
#include "test/fuzz/targets.h"

static bool are_the_same(struct bytes one, struct bytes other)
{
    struct digest first = digest_of_bytes(one), second = digest_of_bytes(other);
    return bytes_are_present(one) == bytes_are_present(other) && strcmp(first.hex, second.hex) == 0;
}

/* Reading the body a byte at a time must give the same request as parsing it whole. */
void fuzz_body(const char *bytes, size_t length)
{
    CLEANUP(request_reader_free) struct request_reader reader = {0};
    CLEANUP(request_free) struct request whole = {0}, streamed = {.contents = &reader.contents};
    struct buffer text = buffer_of(bytes, length);
    const struct node *tree;
    struct error err = {0};
    bool is_valid = request_parse(&whole, &text, &err) == 0;
    for (size_t at = 0; at < length; at++)
        CHECK(request_reader_add(&reader, bytes + at, 1, &err) == 0);
    CHECK(is_valid == (request_reader_finish(&reader, &streamed.arena, &tree, &err) == 0 && tree->kind == NODE_MAP &&
                       request_read(&streamed, tree, &err) == 0));
    if (!is_valid) {
        check_refusal(&err);
        return;
    }
    CHECK(are_the_same(whole.code, streamed.code) && are_the_same(whole.input, streamed.input));
    CHECK(whole.file_count == streamed.file_count);
    for (size_t i = 0; i < whole.file_count; i++)
        CHECK(are_the_same(whole.files[i].contents, streamed.files[i].contents));
}

static void check_jobs_are_the_same(const struct batch_request *one, const struct batch_request *other)
{
    CHECK(one->job_count == other->job_count && one->has_setup == other->has_setup);
    for (int64_t index = BATCH_BASE + !one->has_setup * 2; index < (int64_t)one->job_count; index++) {
        CLEANUP(batch_job_free) struct batch_job first, second;
        struct error err = {0};
        int outcome = batch_job_read(&first, one, index, &err);
        CHECK(outcome == batch_job_read(&second, other, index, &err));
        if (outcome < 0) {
            check_refusal(&err);
            continue;
        }
        CHECK(are_the_same(first.request.code, second.request.code));
        CHECK(are_the_same(first.request.input, second.request.input));
        check_planning(sample_policy(), &first.request);
    }
}

static bool read_batch(struct batch_request *batch, struct bytes body, size_t piece)
{
    CLEANUP(request_reader_free) struct request_reader reader = {.is_batch = true};
    const struct node *top;
    struct error err = {0};
    int outcome = 0;
    for (size_t at = 0; at < body.length && outcome == 0; at += piece)
        outcome = request_reader_add(&reader, body.data + at, MIN(piece, body.length - at), &err);
    if (outcome < 0 || request_reader_finish(&reader, &batch->arena, &top, &err) < 0) {
        check_refusal(&err);
        return false;
    }
    buffer_append(&batch->contents.tail, reader.contents.tail.data, reader.contents.tail.length);
    return batch_request_open(batch, top, &reader.jobs, &err) == 0;
}

/* However a batch is split, it has the same jobs, and they are as many as the JSON parser finds in the whole. */
void fuzz_batch(const char *bytes, size_t length)
{
    CLEANUP(batch_request_free) struct batch_request whole = {0}, in_pieces = {0};
    const struct node *parsed;
    bool is_valid = read_batch(&whole, (struct bytes){bytes, length}, length);
    CHECK(is_valid == read_batch(&in_pieces, (struct bytes){bytes, length}, 1));
    if (!is_valid)
        return;
    AUTO_BUFFER struct buffer text = buffer_of(bytes, length);
    CHECK(json_parse(&whole.arena, &text, &parsed, &(struct error){0}) == 0);
    CHECK(node_get(parsed, "jobs")->count == whole.job_count);
    check_jobs_are_the_same(&whole, &in_pieces);
}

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
    struct digest before = tree_digest(map, NULL), after = tree_digest(copy, NULL);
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
    struct request_message message = {0};
    struct error err = {0};
    if (route_find(arena_copy(&arena, method.data, method.length), url, &message, &allowed, &err) < 0) {
        check_refusal(&err);
        return;
    }
    CHECK(message.operation < API_CHECK_CALLER || message.operation == API_OPENAPI);
    CHECK(strnlen(message.target, sizeof(message.target)) < sizeof(message.target) && !strchr(message.target, '/'));
    CHECK(strstr(url, message.target) && strstr(url, message.path));
    if (message.path[0] && !path_workspace_fault(message.path))
        CHECK(message.path[0] != '/' && !path_has_dot_dot(message.path));
}

/* A reply's events as the front gets them: each a kind, a byte for its number, and a payload up to the next 0xFE. */
void fuzz_events(const char *bytes, size_t length)
{
    CLEANUP(renderer_free) struct renderer renderer = {.wants_stream = length % 2};
    struct bytes rest = {bytes, length};
    while (renderer.state != RENDERED) {
        if (!renderer_needs_event(&renderer)) {
            if (renderer_step(&renderer) < 0)
                return;
            continue;
        }
        struct bytes next = take_until(&rest, '\xFE');
        if (next.length < 2)
            return;
        event_free(&renderer.event);
        renderer.event.header.kind = (uint8_t)next.data[0] % EVENT_KIND_COUNT;
        renderer.event.header.number = (uint8_t)next.data[1];
        buffer_append(&renderer.event.payload.tail, next.data + 2, next.length - 2);
        if (renderer_take_event(&renderer) < 0)
            return;
    }
    CHECK(renderer.status >= HTTP_OK && renderer.content_type);
    CHECK(renderer.length == LENGTH_UNKNOWN || renderer.length == renderer.body.length);
    bool is_its_own_json =
        strcmp(renderer.content_type, "application/json") == 0 && renderer.event.header.kind != EVENT_KEPT_JSON;
    if (is_its_own_json) {
        CLEANUP(arena_free) struct arena arena = {0};
        const struct node *value;
        CHECK(json_parse(&arena, &renderer.body, &value, &(struct error){0}) == 0);
    }
}
