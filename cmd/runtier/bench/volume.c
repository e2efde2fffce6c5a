#include "cmd/runtier/bench/volume.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"

/* Its arguments are a new directory and the number of MiB to put there. */
static const char FILL[] = "import os, sys\n"
                           "os.mkdir(sys.argv[1])\n"
                           "for i in range(8 * int(sys.argv[2])):\n"
                           "    with open(f'{sys.argv[1]}/{i}', 'wb') as file:\n"
                           "        file.write(os.urandom(128 << 10))\n";

enum figure { COPY, SYNCED_COPY, SNAPSHOT, FORK, CREATION, RESUMING, FIGURE_COUNT };

static const struct row rows[FIGURE_COUNT] = {
    [COPY] = {"full-cp", "`cp -a` of a full session's files, on the host", TOPIC_SESSIONS, UNIT_MS},
    [SYNCED_COPY] = {"full-cp-sync", "The same until the copy is on the disk", TOPIC_SESSIONS, UNIT_MS, &rows[COPY]},
    [SNAPSHOT] = {"full-snapshot", "A snapshot of the session", TOPIC_SESSIONS, UNIT_MS, &rows[COPY]},
    [FORK] = {"full-fork", "A fork of it, with the new sandbox's start", TOPIC_SESSIONS, UNIT_MS, &rows[COPY]},
    [CREATION] = {"full-create", "Creating an empty session with its limits", TOPIC_SESSIONS, UNIT_MS},
    [RESUMING] = {"full-resume", "Resuming the full session", TOPIC_SESSIONS, UNIT_MS, &rows[CREATION]},
};

struct volume_measurement {
    const struct server *server;
    const char *mib;
    bool has_original; /* the host's own copy of the files */
    const char *on_disk[RUNNERS_MAX], *in_memory[RUNNERS_MAX];
};

static int run_on_host(const struct bench *bench, const char *const *argv, int64_t *elapsed, struct error *err)
{
    const struct command command = {
        .argv = names_of(argv), .env = bench->helper_env, .directory = bench->state_path, .timeout = 600 * SECOND};
    struct timing timing;
    int outcome = command_run(&command, bench->cancel, &timing, err);
    buffer_free(&timing.output);
    *elapsed = timing.wall_ns;
    return outcome;
}

static int run_python(const struct server *server, struct arena *arena, const char *session, const char *code,
                      const char *const *args, const struct node **result, struct error *err)
{
    const struct names words = names_of(args);
    return server_run(server, arena, arena_format(arena, "%s/run", session), python_job(arena, code, &words), result,
                      &(int64_t){0}, err);
}

static int fill(struct volume_measurement *volume, const struct runner *runner, struct error *err)
{
    struct bench *bench = volume->server->bench;
    const struct node *result;
    if (!volume->has_original &&
        run_on_host(bench, KEYS("python3", "-c", FILL, "original", volume->mib), &(int64_t){0}, err) < 0)
        return -1;
    volume->has_original = true;
    const char *session = server_create_in_role(volume->server, &bench->arena, "large", runner, NULL, err);
    volume->on_disk[runner->number] = session;
    return session ? run_python(volume->server, &bench->arena, session, FILL, KEYS("data", volume->mib), &result, err)
                   : -1;
}

/* Each copy starts with nothing waiting for the disk, and is deleted before the next. */
static int time_host_copy(const struct volume_measurement *volume, int64_t elapsed[FIGURE_COUNT], struct error *err)
{
    const struct bench *bench = volume->server->bench;
    const char *const *sync = KEYS("sync", "--file-system", ".");
    int64_t unused;
    if (run_on_host(bench, sync, &unused, err) < 0 ||
        run_on_host(bench, KEYS("cp", "-a", "original", "copy"), &elapsed[COPY], err) < 0 ||
        run_on_host(bench, sync, &elapsed[SYNCED_COPY], err) < 0 ||
        run_on_host(bench, KEYS("rm", "-r", "copy"), &unused, err) < 0)
        return -1;
    elapsed[SYNCED_COPY] += elapsed[COPY];
    return run_on_host(bench, sync, &unused, err);
}

static int time_session_copies(const struct server *server, struct arena *arena, const char *session,
                               int64_t elapsed[FIGURE_COUNT], struct error *err)
{
    const struct node *snapshot;
    if (server_post(server, arena, arena_format(arena, "%s/snapshots", session), "", &snapshot, &elapsed[SNAPSHOT],
                    err) < 0)
        return -1;
    server_delete(server, arena_format(arena, "/v1/snapshots/%s", node_text(snapshot, "id", "")));
    const char *fork = server_create(server, arena, arena_format(arena, "%s/fork", session), "{}", &elapsed[FORK], err);
    server_delete(server, fork);
    return fork ? 0 : -1;
}

static int sample_full(struct bench *bench, const struct runner *runner, void *context, bool is_counted,
                       struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct volume_measurement *volume = context;
    const struct server *server = volume->server;
    int64_t elapsed[FIGURE_COUNT];
    if (!is_counted && fill(volume, runner, err) < 0)
        return -1;
    const char *session = volume->on_disk[runner->number];
    if (time_host_copy(volume, elapsed, err) < 0 || time_session_copies(server, &arena, session, elapsed, err) < 0)
        return -1;
    const char *empty = server_create_in_role(server, &arena, "large", runner, &elapsed[CREATION], err);
    server_delete(server, empty);
    if (!empty || server_pause_and_resume(server, session, &elapsed[RESUMING], err) < 0)
        return -1;
    for (size_t i = 0; is_counted && i < FIGURE_COUNT; i++)
        bench_record(bench, &rows[i], runner, NULL, milliseconds(elapsed[i]));
    return 0;
}

static int time_small_files(const struct server *server, const char *session, int64_t *elapsed, struct error *err)
{
    static const char success[] = "small-files ok ";
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *result;
    if (run_python(server, &arena, session, workloads_text(),
                   KEYS(server->bench->quick ? "0.1" : "1", "", "", "small-files"), &result, err) < 0)
        return -1;
    const char *line = node_text(result, "stdout", "");
    if (!starts_with(line, success))
        return fail(err, ERROR_SANDBOX_FAILED, "%.200s", line);
    *elapsed = strtoll(line + strlen(success), NULL, 10);
    return 0;
}

static int sample_small_files(struct bench *bench, const struct runner *runner, void *context, bool is_counted,
                              struct error *err)
{
    static const struct row memory = {"small-files-memory", "Many small files, with `workspace: memory`",
                                      TOPIC_SESSIONS, UNIT_MS};
    static const struct row disk = {"small-files-disk", "The same on disk", TOPIC_SESSIONS, UNIT_MS, &memory};
    struct volume_measurement *volume = context;
    const struct server *server = volume->server;
    const char **on_disk = &volume->on_disk[runner->number], **in_memory = &volume->in_memory[runner->number];
    int64_t memory_ns, disk_ns;
    if (!is_counted && (!(*on_disk = server_create_in_role(server, &bench->arena, "plain", runner, NULL, err)) ||
                        !(*in_memory = server_create_in_role(server, &bench->arena, "memory", runner, NULL, err))))
        return -1;
    if (time_small_files(server, *in_memory, &memory_ns, err) < 0 ||
        time_small_files(server, *on_disk, &disk_ns, err) < 0)
        return -1;
    if (is_counted) {
        bench_record(bench, &memory, runner, NULL, milliseconds(memory_ns));
        bench_record(bench, &disk, runner, NULL, milliseconds(disk_ns));
    }
    return 0;
}

static int measure_and_delete(const struct server *server, struct measurement measurement, struct error *err)
{
    struct volume_measurement volume = {.server = server, .mib = server->bench->quick ? "20" : "200"};
    measurement.kinds = 1 << KIND_CLASS;
    measurement.context = &volume;
    int outcome = bench_measure(server->bench, &measurement, err);
    for (size_t i = 0; i < RUNNERS_MAX; i++) {
        server_delete(server, volume.on_disk[i]);
        server_delete(server, volume.in_memory[i]);
    }
    return outcome;
}

int measure_volume(const struct server *server, struct error *err)
{
    const struct measurement full = {.name = "full-fork", .rounds = 9, .quick_rounds = 3, .sample = sample_full};
    const struct measurement small = {
        .name = "small-files-disk", .rounds = 15, .quick_rounds = 6, .sample = sample_small_files};
    return measure_and_delete(server, full, err) < 0 ? -1 : measure_and_delete(server, small, err);
}
