#include "cmd/broker/pump.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cmd/broker/parsers/inspector.h"
#include "runtime/wire/tunnel.h"

enum { READ_BYTES = 64 << 10, PIPE_BYTES = 1 << 20 };

/* One direction of the relay. It reads again only when all that it holds has been written. */
struct lane {
    int from, to;
    int pipe[2];
    size_t piped;
    struct buffer pending;
    bool widened, ended, done, unwritable;
};

struct pumping {
    struct lane up, down;
    struct inspector inspector;
    enum finding finding;
};

static bool is_loaded(const struct lane *lane)
{
    return lane->piped || lane->pending.length;
}

static bool would_block(ssize_t outcome)
{
    return outcome < 0 && (errno == EAGAIN || errno == EINTR);
}

static ssize_t fill_pipe(struct lane *lane, uint64_t allowed)
{
    ssize_t got = splice(lane->from, NULL, lane->pipe[1], NULL, MIN(allowed, PIPE_BYTES), SPLICE_F_NONBLOCK);
    lane->piped = got > 0 ? (size_t)got : 0;
    /* The kernel caps each user's total pipe space, so only a bulk transfer gets a larger pipe. */
    if (got >= READ_BYTES / 2 && !lane->widened) {
        fcntl(lane->pipe[1], F_SETPIPE_SZ, PIPE_BYTES);
        lane->widened = true;
    }
    return got;
}

static ssize_t fill_up(struct pumping *pumping)
{
    struct lane *lane = &pumping->up;
    char chunk[READ_BYTES];
    uint64_t allowed = inspector_may_skip(&pumping->inspector);
    ssize_t got = allowed ? fill_pipe(lane, allowed) : read(lane->from, chunk, sizeof(chunk));
    if (got == 0)
        pumping->finding = inspect_end(&pumping->inspector, &lane->pending);
    else if (got > 0 && allowed)
        inspector_skipped(&pumping->inspector, (uint64_t)got);
    else if (got > 0)
        pumping->finding = inspect_client(&pumping->inspector, chunk, (size_t)got, &lane->pending);
    return got;
}

static ssize_t fill_down(struct pumping *pumping)
{
    struct lane *lane = &pumping->down;
    if (!pumping->inspector.awaits_server)
        return fill_pipe(lane, PIPE_BYTES);
    ssize_t got = read(lane->from, buffer_reserve(&lane->pending, READ_BYTES), READ_BYTES);
    buffer_commit(&lane->pending, got > 0 ? (size_t)got : 0);
    inspect_server(&pumping->inspector, lane->pending.data, lane->pending.length);
    return got;
}

static void drain(struct lane *lane)
{
    ssize_t sent = lane->piped ? splice(lane->pipe[0], NULL, lane->to, NULL, lane->piped, SPLICE_F_NONBLOCK)
                               : write(lane->to, lane->pending.data, lane->pending.length);
    if (sent < 0 && !would_block(sent))
        lane->done = lane->unwritable = true;
    else if (sent > 0 && lane->piped)
        lane->piped -= (size_t)sent;
    else if (sent > 0)
        buffer_drop_front(&lane->pending, (size_t)sent);
}

/* Returns false if reading has failed, or the inspector has found a violation. */
static bool advance(struct pumping *pumping, struct lane *lane)
{
    if (!is_loaded(lane) && !lane->ended) {
        ssize_t got = lane == &pumping->up ? fill_up(pumping) : fill_down(pumping);
        if ((got < 0 && !would_block(got)) || pumping->finding)
            return false;
        lane->ended = got == 0;
    }
    if (is_loaded(lane))
        drain(lane);
    if (lane->ended && !is_loaded(lane)) {
        shutdown(lane->to, SHUT_WR);
        lane->done = true;
    }
    return true;
}

static struct pollfd watch(const struct lane *lane)
{
    if (lane->done)
        return (struct pollfd){.fd = -1};
    return is_loaded(lane) ? (struct pollfd){lane->to, POLLOUT, 0} : (struct pollfd){lane->from, POLLIN, 0};
}

/* If one side stops accepting bytes, what that side has already sent is still forwarded. */
static bool run(struct pumping *pumping, const struct client *client)
{
    struct lane *up = &pumping->up, *down = &pumping->down;
    while (!up->done || !down->done) {
        struct pollfd watched[] = {watch(up), watch(down), {up->done ? client->fd : -1, 0, 0}};
        if (poll(watched, COUNT_OF(watched), -1) < 0)
            continue;
        if (watched[2].revents)
            return true;
        if ((watched[0].revents && !advance(pumping, up)) || (watched[1].revents && !advance(pumping, down)))
            return false;
        *client->delivered = up->done;
    }
    return !up->unwritable && !down->unwritable;
}

bool pump(struct client *client, int server, const struct destination *target, bool inspected)
{
    char address[48];
    struct pumping pumping = {
        {client->fd, server}, {server, client->fd}, {.host = inspected ? destination_host(address, target) : NULL}};
    pumping.finding =
        inspect_client(&pumping.inspector, client->unread.data, client->unread.length, &pumping.up.pending);
    bool clean = !pumping.finding && pipe(pumping.up.pipe) == 0 && pipe(pumping.down.pipe) == 0 &&
                 fcntl(client->fd, F_SETFL, O_NONBLOCK) == 0 && fcntl(server, F_SETFL, O_NONBLOCK) == 0 &&
                 run(&pumping, client);
    if (pumping.finding == FINDING_OTHER_NAME)
        broker_record(client->broker, &(struct destination){.name = pumping.inspector.other, .port = target->port},
                      CONNECTION_OTHER_NAME);
    if (pumping.finding == FINDING_MALFORMED)
        broker_record(client->broker, target, CONNECTION_MALFORMED);
    /*
     * The server's connection is reset only if it has not had all of the client's bytes, since a reset could discard
     * them.
     */
    if (!clean && !pumping.up.done)
        reset_on_close(server);
    inspector_free(&pumping.inspector);
    buffer_free(&pumping.up.pending);
    buffer_free(&pumping.down.pending);
    return clean;
}
