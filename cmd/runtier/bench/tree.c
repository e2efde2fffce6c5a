#include "cmd/runtier/bench/tree.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"
#include "runtime/base/tar.h"
#include "server/client/client.h"

enum { DIRECTORIES = 50, FILES_IN_EACH = 100, FILE_BYTES = 1000 };

struct tree_measurement {
    struct server *server;
    struct buffer tar;
};

static void make_tar(struct buffer *tar)
{
    static const char contents[FILE_BYTES];
    for (int directory = 0; directory < DIRECTORIES; directory++) {
        AUTO_FREE char *name = xformat("d%d/", directory);
        tar_append_header(tar, &(struct tar_entry){.type = TAR_DIRECTORY, .path = name, .attributes.mode = 0755});
        for (int file = 0; file < FILES_IN_EACH; file++) {
            AUTO_FREE char *path = xformat("%sf%d", name, file);
            tar_append_header(tar, &(struct tar_entry){.path = path, .size = FILE_BYTES, .attributes.mode = 0644});
            buffer_append(tar, contents, FILE_BYTES);
            tar_append_padding(tar, FILE_BYTES);
        }
    }
    tar_append_end(tar);
}

static int call(const struct server *server, const char *method, const char *path, const struct buffer *body,
                struct error *err)
{
    const struct client_request request = {
        .server = server->socket_path, .method = method, .path = path, .body = body, .cancel = server->bench->cancel};
    return server_call(&request, NULL, err);
}

static int time_both(const struct tree_measurement *tree, struct arena *arena, const char *session, double *put_ms,
                     double *tar_ms, struct error *err)
{
    const struct node *result;
    int64_t unused;
    if (call(tree->server, "PUT", arena_format(arena, "%s/files/tree.tar", session), &tree->tar, err) < 0 ||
        server_post(tree->server, arena, arena_format(arena, "%s/run", session),
                    "{\"argv\": [\"tar\", \"-xf\", \"tree.tar\"]}", &result, &unused, err) < 0)
        return -1;
    if (strcmp(node_text(result, "exit_code", ""), "0") != 0)
        return fail(err, ERROR_UNSUPPORTED, "the image has no tar that works");
    *tar_ms = strtod(node_text(node_get(result, "usage"), "wall_ms", "0"), NULL);
    const char *path = arena_format(arena, "%s/files/put?op=tree", session);
    int64_t began = clock_now();
    int outcome = call(tree->server, "PUT", path, &tree->tar, err);
    *put_ms = milliseconds(clock_now() - began);
    return outcome;
}

static int sample(struct bench *bench, const struct runner *runner, void *context, bool is_counted, struct error *err)
{
    static const struct row put = {"tree-put", "Putting a tree of 5,000 files into a session", TOPIC_WARM, UNIT_MS};
    static const struct row tar = {"tree-tar", "`tar -x` of the same tree, inside the session", TOPIC_WARM, UNIT_MS};
    CLEANUP(arena_free) struct arena arena = {0};
    const struct tree_measurement *tree = context;
    const char *settings = arena_format(&arena, "{\"role\": \"%s\"}", role_for(&arena, "plain", runner));
    const struct node *created;
    int64_t unused;
    double put_ms = 0, tar_ms = 0;
    if (server_await_idle(tree->server, err) < 0 ||
        server_post(tree->server, &arena, "/v1/sessions", settings, &created, &unused, err) < 0)
        return -1;
    const char *session = arena_format(&arena, "/v1/sessions/%s", node_text(created, "id", ""));
    int outcome = time_both(tree, &arena, session, &put_ms, &tar_ms, err);
    call(tree->server, "DELETE", session, NULL, &(struct error){0});
    if (outcome == 0 && is_counted) {
        bench_record(bench, &put, runner, NULL, put_ms);
        bench_record(bench, &tar, runner, NULL, tar_ms);
    }
    return outcome;
}

int bench_tree(struct server *server, struct error *err)
{
    struct tree_measurement tree = {.server = server};
    const struct measurement measurement = {.name = "tree-put",
                                            .rounds = 9,
                                            .quick_rounds = 3,
                                            .kinds = 1 << KIND_CLASS,
                                            .sample = sample,
                                            .context = &tree};
    make_tar(&tree.tar);
    int outcome = bench_measure(server->bench, &measurement, err);
    buffer_free(&tree.tar);
    return outcome;
}
