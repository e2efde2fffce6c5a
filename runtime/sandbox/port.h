/*
 * A TCP connection to a port on a sandbox's loopback, as an operation of its supervisor. The init makes the connection,
 * and a channel carries its bytes. Nothing here reads them, except to mask secrets in what the port returns.
 */
#pragma once

#include "runtime/sandbox/supervisor.h"

struct port_connection {
    struct operation operation;
    struct supervisor *supervisor;
    uint32_t channel;
    unsigned port;
    int64_t connect_deadline;
    bool is_connected;

    struct buffer unsent;
    bool is_last_written, has_sent_end;

    /* What the port has returned, masked. It may outlast the operation. Its user takes from it with port_consume. */
    struct buffer received;
    bool has_received_end;
    struct mask_stream mask;
    int64_t release_at; /* of what the mask holds back; NEVER if it holds nothing */

    /* Once it has finished: ERROR_NONE if both sides ended in good order. */
    struct error outcome;
};

/* It may have finished at once. Call port_close in any case. */
void port_connect(struct port_connection *connection, struct supervisor *supervisor, unsigned port);
/* While this is false, the caller is to be held up. */
bool port_wants_data(const struct port_connection *connection);
/* After the last bytes the port's program reads an end of file, and can still answer. */
void port_write(struct port_connection *connection, const char *bytes, size_t length, bool is_last);
void port_consume(struct port_connection *connection, size_t length);
/* Resets the connection unless it has finished. */
void port_close(struct port_connection *connection);
