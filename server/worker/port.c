#include "server/worker/port.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "runtime/sandbox/port.h"
#include "server/protocol/events.h"
#include "server/worker/port_tally.h"
#include "server/worker/session.h"

enum { CLIENT };
/* The most that a stalled connection holds in the sandbox. A browser needs a few connections whatever they cost. */
enum { STALLED_BYTES = 1 << 20, STALLED_BYTES_ON_GVISOR = 3 << 20, CONNECTIONS_ALWAYS_ALLOWED = 8 };

struct relay {
    struct operation operation;
    struct active_request *request;
    int client;
    struct port_connection connection;
    bool has_proceeded, has_passed_end;
};

static size_t relay_count;

/* Running out of memory would end the session, so its connections may take only half of that. */
static int check_memory(const struct active_request *request, struct error *err)
{
    const struct prepared_sandbox *prepared = &request->worker->prepared;
    bool is_gvisor = prepared->supervisor.sandbox.class->backend->kernel == KERNEL_USERSPACE;
    size_t fitting =
        prepared->supervisor.sandbox.memory_limit / 2 / (is_gvisor ? STALLED_BYTES_ON_GVISOR : STALLED_BYTES);
    size_t allowed = MAX(fitting, CONNECTIONS_ALWAYS_ALLOWED);
    if (relay_count <= allowed)
        return 0;
    return fail(
        err, ERROR_BUSY,
        "the session's memory allows %zu connections to its ports; close one, or create a session with more memory",
        allowed);
}

/* A reload that takes the port away also ends the connections to it. */
static int check_role(const struct active_request *request, struct error *err)
{
    return role_check_port(session_role(request->worker), request->command.message.port, err);
}

/* Frees the relay and its request. */
static void finish(struct relay *relay, const struct error *why)
{
    struct active_request *request = relay->request;
    struct error ending;
    if (why->code != ERROR_NONE && !relay->has_proceeded)
        port_tally_add(request, (struct port_use){.refused = 1});
    if (why->code != ERROR_NONE)
        active_request_refuse(request, session_check(request, &ending) < 0 ? &ending : why);
    port_close(&relay->connection);
    operation_finish(&relay->operation);
    free(relay);
    relay_count--;
    session_end_request(request);
}

/* These return 1 if the event was sent, 0 if the socket is full, and -1 if the client has gone. */
static int send_event(const struct relay *relay, const struct outgoing_event *event)
{
    if (event_send(relay->client, event) == 0)
        return 1;
    return errno == EAGAIN ? 0 : -1;
}

static int send_received(struct relay *relay)
{
    struct port_connection *connection = &relay->connection;
    int sent = 1;
    while (sent > 0 && connection->received.length) {
        struct bytes piece = {connection->received.data, MIN(connection->received.length, FRAME_CHUNK_BYTES)};
        if ((sent = send_event(relay, &(struct outgoing_event){.kind = EVENT_DATA, .payload = piece})) > 0) {
            port_consume(connection, piece.length);
            port_tally_add(relay->request, (struct port_use){.bytes_out = piece.length});
        }
    }
    if (sent > 0 && connection->has_received_end && !relay->has_passed_end) {
        sent = send_event(relay, &(struct outgoing_event){.kind = EVENT_END});
        relay->has_passed_end = sent > 0;
    }
    return sent;
}

/* Returns false if the client has gone. What it sent before that is still passed on, as far as the port takes it. */
static bool take_event(struct relay *relay, short ready)
{
    CLEANUP(event_free) struct event event = {0};
    const struct buffer *payload = &event.payload.tail;
    if (!port_wants_data(&relay->connection))
        return !(ready & (POLLHUP | POLLERR));
    int got = event_receive(relay->client, &event, false);
    if (got < 0 && errno == EAGAIN)
        return true;
    if (got <= 0 || (event.header.kind != EVENT_DATA && event.header.kind != EVENT_END))
        return false;
    port_write(&relay->connection, payload->data, payload->length, event.header.kind == EVENT_END);
    port_tally_add(relay->request, (struct port_use){.bytes_in = payload->length});
    return true;
}

static int proceed(struct relay *relay, struct error *err)
{
    if (port_tally_connect(relay->request, err) < 0)
        return -1;
    relay->has_proceeded = true;
    bool is_masked = relay->connection.mask.mask->count > 0;
    send_event(relay, &(struct outgoing_event){.kind = EVENT_PROCEED, .number = is_masked});
    return 0;
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    static const struct error none, cancelled = {ERROR_CANCELLED, "the connection was cancelled"};
    struct relay *relay = OWNER_OF(operation, struct relay, operation);
    struct port_connection *connection = &relay->connection;
    struct error err;
    if (relay->request->is_cancelled) {
        finish(relay, &cancelled);
        return;
    }
    if (check_role(relay->request, &err) < 0 ||
        (connection->is_connected && !relay->has_proceeded && proceed(relay, &err) < 0)) {
        finish(relay, &err);
        return;
    }
    bool has_client = !(ready[CLIENT] & ~POLLOUT) || take_event(relay, ready[CLIENT]);
    int sent = has_client ? send_received(relay) : -1;
    if (sent < 0)
        finish(relay, &none);
    else if (sent > 0 && !operation_is_running(&connection->operation))
        finish(relay, &connection->outcome);
    else
        operation_watch(operation, CLIENT, relay->client,
                        (short)((port_wants_data(connection) ? POLLIN : 0) | (sent ? 0 : POLLOUT)));
}

void start_port(struct active_request *request)
{
    struct supervisor *supervisor = &request->worker->prepared.supervisor;
    struct relay *relay = xcalloc(1, sizeof(*relay));
    struct error err;
    *relay = (struct relay){.operation.advance = advance, .request = request, .client = request->fds[COMMAND_FD_REPLY]};
    relay_count++;
    if (check_role(request, &err) < 0 || check_memory(request, &err) < 0) {
        finish(relay, &err);
        return;
    }
    port_connect(&relay->connection, supervisor, request->command.message.port);
    operation_start(&relay->operation, &supervisor->loop);
}
