#include "cmd/runtier/bench/tree.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"
#include "runtime/base/tar.h"

enum { DIRECTORIES = 50, FILES_IN_EACH = 100, FILE_BYTES = 1000 };

struct tree_measurement {
    const struct server *server;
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

static int time_both(const struct tree_measurement *tree, struct arena *arena, const char *session, double *put_ms,
                     double *tar_ms, struct error *err)
{
    const struct node *result;
    int64_t unused;
    if (server_send(tree->server, "PUT", arena_format(arena, "%s/files/tree.tar", session), &tree->tar, NULL, err) <
            0 ||
        server_post(tree->server, arena, arena_format(arena, "%s/run", session),
                    "{\"argv\": [\"tar\", \"-xf\", \"tree.tar\"]}", &result, &unused, err) < 0)
        return -1;
    if (strcmp(node_text(result, "exit_code", ""), "0") != 0)
        return fail(err, ERROR_UNSUPPORTED, "the image has no tar that works");
    *tar_ms = strtod(node_text(node_get(result, "usage"), "wall_ms", "0"), NULL);
    const char *path = arena_format(arena, "%s/files/put?op=tree", session);
    int64_t began = clock_now();
    int outcome = server_send(tree->server, "PUT", path, &tree->tar, NULL, err);
    *put_ms = milliseconds(clock_now() - began);
    return outcome;
}

static int sample(struct bench *bench, const struct runner *runner, void *context, bool is_counted, struct error *err)
{
    static const struct row tar = {"tree-tar", "`tar -x` of 5,000 files, inside a session", TOPIC_SESSIONS, UNIT_MS};
    static const struct row put = {"tree-put", "Putting the same tree into the session", TOPIC_SESSIONS, UNIT_MS, &tar};
    CLEANUP(arena_free) struct arena arena = {0};
    const struct tree_measurement *tree = context;
    double put_ms = 0, tar_ms = 0;
    const char *session = server_create_in_role(tree->server, &arena, "plain", runner, NULL, err);
    if (!session)
        return -1;
    int outcome = time_both(tree, &arena, session, &put_ms, &tar_ms, err);
    server_delete(tree->server, session);
    if (outcome == 0 && is_counted) {
        bench_record(bench, &tar, runner, NULL, tar_ms);
        bench_record(bench, &put, runner, NULL, put_ms);
    }
    return outcome;
}

int measure_tree(const struct server *server, struct error *err)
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
