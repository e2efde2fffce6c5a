#include "cmd/broker/pump.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cmd/broker/parsers/inspector.h"
#include "runtime/wire/streams.h"

enum { READ_BYTES = 64 << 10, PIPE_BYTES = 1 << 20 };

/* One direction of the relay. It reads again only when all that it holds has been written. */
struct direction {
    int from, to;
    int pipe[2];
    size_t piped;
    struct buffer pending;
    bool pipe_is_enlarged, ended, done, unwritable;
};

struct relay {
    struct direction up, down;
    struct inspector inspector;
    enum violation violation;
};

static bool has_pending(const struct direction *direction)
{
    return direction->piped || direction->pending.length;
}

static bool would_block(ssize_t outcome)
{
    return outcome < 0 && (errno == EAGAIN || errno == EINTR);
}

static ssize_t fill_pipe(struct direction *direction, uint64_t allowed)
{
    ssize_t got = splice(direction->from, NULL, direction->pipe[1], NULL, MIN(allowed, PIPE_BYTES), SPLICE_F_NONBLOCK);
    direction->piped = got > 0 ? (size_t)got : 0;
    /* The kernel caps each user's total pipe space, so only a bulk transfer gets a larger pipe. */
    if (got >= READ_BYTES / 2 && !direction->pipe_is_enlarged) {
        fcntl(direction->pipe[1], F_SETPIPE_SZ, PIPE_BYTES);
        direction->pipe_is_enlarged = true;
    }
    return got;
}

static ssize_t fill_up(struct relay *relay)
{
    struct direction *direction = &relay->up;
    char chunk[READ_BYTES];
    uint64_t allowed = inspector_may_skip(&relay->inspector);
    ssize_t got = allowed ? fill_pipe(direction, allowed) : read(direction->from, chunk, sizeof(chunk));
    if (got == 0)
        relay->violation = inspect_end(&relay->inspector, &direction->pending);
    else if (got > 0 && allowed)
        inspector_skipped(&relay->inspector, (uint64_t)got);
    else if (got > 0)
        relay->violation = inspect_client(&relay->inspector, chunk, (size_t)got, &direction->pending);
    return got;
}

static ssize_t fill_down(struct relay *relay)
{
    struct direction *direction = &relay->down;
    if (!relay->inspector.awaits_server)
        return fill_pipe(direction, PIPE_BYTES);
    ssize_t got = read(direction->from, buffer_reserve(&direction->pending, READ_BYTES), READ_BYTES);
    buffer_commit(&direction->pending, got > 0 ? (size_t)got : 0);
    inspect_server(&relay->inspector, direction->pending.data, direction->pending.length);
    return got;
}

static void drain(struct direction *direction)
{
    ssize_t sent = direction->piped
                       ? splice(direction->pipe[0], NULL, direction->to, NULL, direction->piped, SPLICE_F_NONBLOCK)
                       : write(direction->to, direction->pending.data, direction->pending.length);
    if (sent < 0 && !would_block(sent))
        direction->done = direction->unwritable = true;
    else if (sent > 0 && direction->piped)
        direction->piped -= (size_t)sent;
    else if (sent > 0)
        buffer_drop_front(&direction->pending, (size_t)sent);
}

/* Returns false if reading has failed, or the inspector has found a violation. */
static bool advance(struct relay *relay, struct direction *direction)
{
    if (!has_pending(direction) && !direction->ended) {
        ssize_t got = direction == &relay->up ? fill_up(relay) : fill_down(relay);
        if ((got < 0 && !would_block(got)) || relay->violation)
            return false;
        direction->ended = got == 0;
    }
    if (has_pending(direction))
        drain(direction);
    if (direction->ended && !has_pending(direction)) {
        shutdown(direction->to, SHUT_WR);
        direction->done = true;
    }
    return true;
}

static struct pollfd watch(const struct direction *direction)
{
    if (direction->done)
        return (struct pollfd){.fd = -1};
    return has_pending(direction) ? (struct pollfd){direction->to, POLLOUT, 0}
                                  : (struct pollfd){direction->from, POLLIN, 0};
}

/* If one side stops accepting bytes, what that side has already sent is still forwarded. */
static bool run(struct relay *relay, const struct client *client)
{
    struct direction *up = &relay->up, *down = &relay->down;
    while (!up->done || !down->done) {
        struct pollfd watched[] = {watch(up), watch(down), {up->done ? client->fd : -1, 0, 0}};
        if (poll(watched, COUNT_OF(watched), -1) < 0)
            continue;
        if (watched[2].revents)
            return true;
        if ((watched[0].revents && !advance(relay, up)) || (watched[1].revents && !advance(relay, down)))
            return false;
        *client->delivered = up->done;
    }
    return !up->unwritable && !down->unwritable;
}

bool pump(struct client *client, int server, const struct destination *target, bool inspected)
{
    char address[48];
    struct relay relay = {.up = {client->fd, server},
                          .down = {server, client->fd},
                          .inspector = {.host = inspected ? destination_host(address, target) : NULL}};
    relay.violation = inspect_client(&relay.inspector, client->unread.data, client->unread.length, &relay.up.pending);
    bool clean = !relay.violation && pipe(relay.up.pipe) == 0 && pipe(relay.down.pipe) == 0 &&
                 fcntl(client->fd, F_SETFL, O_NONBLOCK) == 0 && fcntl(server, F_SETFL, O_NONBLOCK) == 0 &&
                 run(&relay, client);
    if (relay.violation == VIOLATION_OTHER_NAME)
        broker_record(client->broker, &(struct destination){.name = relay.inspector.other, .port = target->port},
                      CONNECTION_OTHER_NAME);
    if (relay.violation == VIOLATION_MALFORMED)
        broker_record(client->broker, target, CONNECTION_MALFORMED);
    /*
     * The server's connection is reset only if it has not had all of the client's bytes, since a reset could discard
     * them.
     */
    if (!clean && !relay.up.done)
        reset_on_close(server);
    inspector_free(&relay.inspector);
    buffer_free(&relay.up.pending);
    buffer_free(&relay.down.pending);
    return clean;
}
