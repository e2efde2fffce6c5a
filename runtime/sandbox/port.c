#include "runtime/sandbox/port.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/secrets/secrets.h"

#define CONNECT_TIMEOUT (30 * SECOND)
/* A message may end in what could begin a secret, and its sender may be waiting for an answer. */
#define HOLD_BACK_MAX (50 * MILLISECOND)

static void finish(struct port_connection *connection)
{
    struct supervisor *supervisor = connection->supervisor;
    if (connection->channel)
        link_close(&supervisor->link, connection->channel, 0, NULL);
    connection->channel = 0;
    buffer_free(&connection->unsent);
    operation_finish(&connection->operation);
}

static void explain_close(struct port_connection *connection, uint32_t error)
{
    struct error *outcome = &connection->outcome;
    unsigned port = connection->port;
    if (connection->is_connected)
        error_set(outcome, ERROR_PORT_FAILED, "the program on port %u reset the connection", port);
    else if (error == EACCES)
        error_set(outcome, ERROR_PORT_DENIED, "port %u is runtier's own, for the session's network; use another", port);
    else if (error == ECONNREFUSED)
        error_set(outcome, ERROR_PORT_CLOSED,
                  "nothing in the session listens on port %u of 127.0.0.1 or ::1; start the server, or wait for it",
                  port);
    else
        error_set(outcome, ERROR_PORT_FAILED, "cannot connect to port %u: %s", port, strerror((int)error));
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct port_connection *connection = OWNER_OF(operation, struct port_connection, operation);
    if (frame->kind == FRAME_CONNECTED) {
        connection->is_connected = true;
    } else if (frame->kind == FRAME_DATA) {
        mask_stream_add(&connection->mask, frame->body, frame->length, &connection->received);
        connection->release_at = connection->mask.held.length ? clock_now() + HOLD_BACK_MAX : NEVER;
    } else if (frame->kind == FRAME_END) {
        mask_stream_finish(&connection->mask, &connection->received);
        connection->has_received_end = true;
    } else if (frame->kind == FRAME_CLOSE) {
        uint32_t error = FRAME_HEAD(frame, struct wire_close).error;
        if (!error && !(connection->has_received_end && connection->has_sent_end))
            return false;
        if (error)
            explain_close(connection, error);
        mask_stream_finish(&connection->mask, &connection->received);
        finish(connection);
    }
    return true;
}

static void send_unsent(struct port_connection *connection)
{
    struct link *link = &connection->supervisor->link;
    struct buffer *unsent = &connection->unsent;
    size_t sent = 0;
    while (sent < unsent->length && link_wants_data(link, connection->channel)) {
        size_t length = MIN(unsent->length - sent, FRAME_CHUNK_BYTES);
        link_send(link, (struct frame){FRAME_DATA, connection->channel, .body = unsent->data + sent, .length = length});
        sent += length;
    }
    buffer_drop_front(unsent, sent);
    if (sent && unsent->length == 0)
        loop_repeat(&connection->supervisor->loop);
    if (unsent->length == 0 && connection->is_last_written && !connection->has_sent_end) {
        link_send(link, (struct frame){FRAME_END, connection->channel});
        connection->has_sent_end = true;
    }
}

static void release_held_bytes(struct port_connection *connection)
{
    /* While the caller is behind, the pause may be the window's doing and not the program's. */
    if (connection->release_at == NEVER || connection->received.length)
        return;
    if (clock_now() < connection->release_at) {
        operation_wake_at(&connection->operation, connection->release_at);
        return;
    }
    mask_stream_flush(&connection->mask, &connection->received);
    connection->release_at = NEVER;
    loop_repeat(&connection->supervisor->loop);
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    struct port_connection *connection = OWNER_OF(operation, struct port_connection, operation);
    if (supervisor_has_failed(connection->supervisor)) {
        connection->outcome = connection->supervisor->failure;
        finish(connection);
    } else if (connection->is_connected) {
        send_unsent(connection);
        release_held_bytes(connection);
    } else if (clock_now() < connection->connect_deadline) {
        operation_wake_at(operation, connection->connect_deadline);
    } else {
        error_set(&connection->outcome, ERROR_PORT_FAILED, "the program on port %u accepted no connection for %d s",
                  connection->port, (int)(CONNECT_TIMEOUT / SECOND));
        finish(connection);
    }
}

void port_connect(struct port_connection *connection, struct supervisor *supervisor, unsigned port)
{
    *connection = (struct port_connection){
        .operation = {.advance = advance, .take_frame = take_frame},
        .supervisor = supervisor,
        .port = port,
        .connect_deadline = clock_now() + CONNECT_TIMEOUT,
        .mask.mask = &supervisor->secrets->mask,
        .release_at = NEVER,
    };
    /* A channel that was reset counts until the init has closed it. The other half is left for jobs and files. */
    if (supervisor->link.opened_by[SIDE_HOST] >= LINK_CHANNELS_MAX / 2) {
        error_set(&connection->outcome, ERROR_BUSY, "the session is behind with closing its connections; try again");
        return;
    }
    connection->channel =
        link_open(&supervisor->link, (struct frame){FRAME_OPEN_PORT, .head = &(struct wire_number){.value = port}},
                  &connection->operation);
    operation_start(&connection->operation, &supervisor->loop);
}

bool port_wants_data(const struct port_connection *connection)
{
    return operation_is_running(&connection->operation) && connection->is_connected && connection->unsent.length == 0 &&
           !connection->is_last_written;
}

void port_write(struct port_connection *connection, const char *bytes, size_t length, bool is_last)
{
    buffer_append(&connection->unsent, bytes, length);
    connection->is_last_written = is_last;
    send_unsent(connection);
}

void port_consume(struct port_connection *connection, size_t length)
{
    buffer_drop_front(&connection->received, length);
    if (!connection->channel)
        return;
    link_acknowledge(&connection->supervisor->link, connection->channel, connection->received.length);
    if (connection->release_at != NEVER) {
        connection->release_at = clock_now() + HOLD_BACK_MAX;
        loop_repeat(&connection->supervisor->loop);
    }
}

void port_close(struct port_connection *connection)
{
    finish(connection);
    buffer_free(&connection->received);
    buffer_free(&connection->mask.held);
}
