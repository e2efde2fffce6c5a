#include "cmd/runtier/bench/port.h"

#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/base/embed.h"

EMBED(port_server, "cmd/runtier/bench/port_server.py");

enum { REQUESTS = 50 };

static const struct row added_row = {.name = "port-added",
                                     .title = "What a session's port adds to a request, on a new connection",
                                     .topic = TOPIC_SESSIONS,
                                     .unit = UNIT_MS};

struct port_measurement {
    const struct server *server;
    const char *sessions[RUNNERS_MAX];
};

static int start_servers(struct port_measurement *measurement, const struct runner *runner, struct error *err)
{
    const struct server *server = measurement->server;
    struct arena *arena = &server->bench->arena;
    const struct node *result;
    const char *session = measurement->sessions[runner->number] =
        server_create_in_role(server, arena, "plain", runner, NULL, err);
    if (!session)
        return -1;
    return server_run(server, arena, arena_format(arena, "%s/run", session),
                      python_job(arena, port_server, &(struct names){0}), &result, &(int64_t){0}, err);
}

static int sample(struct bench *bench, const struct runner *runner, void *context, bool is_counted, struct error *err)
{
    AUTO_BUFFER struct buffer direct = {0};
    struct port_measurement *measurement = context;
    if (!is_counted && start_servers(measurement, runner, err) < 0)
        return -1;
    AUTO_FREE char *plain = xformat("%s/ports/8000/", measurement->sessions[runner->number]);
    AUTO_FREE char *timing = xformat("%s/ports/8001/", measurement->sessions[runner->number]);
    if (server_send(measurement->server, "GET", timing, NULL, &direct, err) < 0)
        return -1;
    int64_t began = clock_now();
    for (int i = 0; i < REQUESTS; i++)
        if (server_send(measurement->server, "GET", plain, NULL, NULL, err) < 0)
            return -1;
    int64_t added = (clock_now() - began) / REQUESTS - strtoll(buffer_text(&direct), NULL, 10);
    if (is_counted)
        bench_record(bench, &added_row, runner, NULL, milliseconds(added > 0 ? added : 0));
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
        server_delete(server, port.sessions[i]);
    return outcome;
}
