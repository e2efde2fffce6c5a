#include "cmd/runtier/bench/port.h"

#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/base/embed.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"
#include "server/client/client.h"

EMBED(port_server, "cmd/runtier/bench/port_server.py");

enum { REQUESTS = 50 };

static const struct row added_row = {.name = "port-added",
                                     .title = "What a session's port adds to a request, on a new connection",
                                     .topic = TOPIC_WARM,
                                     .unit = UNIT_MS};

struct port_measurement {
    const struct server *server;
    const char *sessions[RUNNERS_MAX];
};

static int start_servers(struct port_measurement *measurement, const struct runner *runner, struct error *err)
{
    AUTO_BUFFER struct buffer job = {0};
    const struct server *server = measurement->server;
    struct arena *arena = &server->bench->arena;
    const char *settings = arena_format(arena, "{\"role\": \"%s\"}", role_for(arena, "plain", runner));
    const struct node *answer;
    int64_t elapsed;
    struct json json = json_to_buffer(&job, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "language", "python");
    json_string(&json, "code", port_server);
    json_object_end(&json);
    json_finish(&json);
    if (server_post(server, arena, "/v1/sessions", settings, &answer, &elapsed, err) < 0)
        return -1;
    const char *session = arena_format(arena, "/v1/sessions/%s", node_text(answer, "id", ""));
    measurement->sessions[runner->number] = session;
    return server_post(server, arena, arena_format(arena, "%s/run", session), job.data, &answer, &elapsed, err);
}

static int call(const struct server *server, const char *method, const char *path, struct buffer *answer,
                struct error *err)
{
    const struct client_request request = {
        .server = server->socket_path, .method = method, .path = path, .cancel = server->bench->cancel};
    return server_call(&request, answer, err);
}

static int sample(struct bench *bench, const struct runner *runner, void *context, bool is_counted, struct error *err)
{
    AUTO_BUFFER struct buffer direct = {0};
    struct port_measurement *measurement = context;
    if (!is_counted && start_servers(measurement, runner, err) < 0)
        return -1;
    AUTO_FREE char *plain = xformat("%s/ports/8000/", measurement->sessions[runner->number]);
    AUTO_FREE char *timing = xformat("%s/ports/8001/", measurement->sessions[runner->number]);
    if (call(measurement->server, "GET", timing, &direct, err) < 0)
        return -1;
    int64_t began = clock_now();
    for (int i = 0; i < REQUESTS; i++)
        if (call(measurement->server, "GET", plain, NULL, err) < 0)
            return -1;
    int64_t added = (clock_now() - began) / REQUESTS - strtoll(buffer_text(&direct), NULL, 10);
    if (is_counted)
        bench_record(bench, &added_row, runner, NO_SANDBOX, milliseconds(added > 0 ? added : 0));
    return 0;
}

int measure_port(const struct server *server, struct error *err)
{
    struct port_measurement port = {.server = server};
    const struct measurement measurement = {.name = added_row.name,
                                            .rounds = 20,
                                            .quick_rounds = 3,
                                            .kinds = 1 << KIND_CLASS,
                                            .sample = sample,
                                            .context = &port};
    int outcome = bench_measure(server->bench, &measurement, err);
    /* A session with processes counts at its whole memory limit, which would hold up the measurements that follow. */
    for (size_t i = 0; i < RUNNERS_MAX; i++)
        if (port.sessions[i])
            call(server, "DELETE", port.sessions[i], NULL, &(struct error){0});
    return outcome;
}
