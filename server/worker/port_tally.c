#include "server/worker/port_tally.h"

#define TALLY_PERIOD (60 * SECOND)

/* Beyond this many, as in a scan, ports get no record of their own, and share one row of the sums. */
enum { PORTS_NAMED_MAX = 32 };

static struct {
    struct operation timer; /* runs while there are sums to write */
    int64_t due;
    struct worker_state *worker;
    struct remote_caller caller;
    struct port_use uses[PORTS_NAMED_MAX + 1];
    size_t use_count;
    unsigned recorded[PORTS_NAMED_MAX];
    size_t recorded_count;
} tally;

void port_tally_write(struct worker_state *worker)
{
    struct audit_log log = worker->engine.audit;
    log.caller = &tally.caller;
    if (tally.use_count == 0)
        return;
    /* If the log cannot be written, the sums go on growing until it can. */
    tally.due = clock_now() + TALLY_PERIOD;
    if (audit_port_use(&log, tally.uses, tally.use_count, &(struct error){0}) == 0) {
        tally.use_count = 0;
        operation_finish(&tally.timer);
    }
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    if (clock_now() >= tally.due)
        port_tally_write(tally.worker);
    operation_wake_at(operation, tally.due);
}

static struct port_use *row_of(unsigned port)
{
    for (size_t i = 0; i < tally.use_count; i++)
        if (tally.uses[i].port == port || i == PORTS_NAMED_MAX)
            return &tally.uses[i];
    tally.uses[tally.use_count] = (struct port_use){.port = tally.use_count < PORTS_NAMED_MAX ? port : 0};
    return &tally.uses[tally.use_count++];
}

void port_tally_add(struct active_request *request, struct port_use use)
{
    if (!operation_is_running(&tally.timer)) {
        tally.timer.advance = advance;
        tally.due = clock_now() + TALLY_PERIOD;
        tally.worker = request->worker;
        tally.caller = request->command.caller;
        operation_start(&tally.timer, &request->worker->prepared.supervisor.loop);
    }
    struct port_use *row = row_of(request->command.message.port);
    row->connections += use.connections;
    row->refused += use.refused;
    row->bytes_in += use.bytes_in;
    row->bytes_out += use.bytes_out;
}

int port_tally_connect(struct active_request *request, struct error *err)
{
    unsigned port = (unsigned)request->command.message.port;
    size_t at = 0;
    while (at < tally.recorded_count && tally.recorded[at] != port)
        at++;
    if (at == tally.recorded_count && at < PORTS_NAMED_MAX) {
        if (audit_port_open(active_request_audit(request), port, err) < 0)
            return -1;
        tally.recorded[tally.recorded_count++] = port;
    }
    port_tally_add(request, (struct port_use){.connections = 1});
    return 0;
}
