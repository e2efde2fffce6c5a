#include "runtime/sandbox/egress.h"

#include <errno.h>
#include <sys/socket.h>

/* Well above the time that the broker gives itself to settle. */
#define BROKER_PATIENCE (20 * SECOND)

enum { BACKLOG_BYTES = 1 << 20 };
enum { FRAMES, CONTROL };

/* A request's own variable wins. */
static void add_variable(struct arena *arena, struct process_plan *process, const char *name, const char *value)
{
    if (plan_find_variable(process, name) < 0)
        names_add(arena, &process->env, arena_format(arena, "%s=%s", name, value));
}

void egress_add_variables(const struct egress *egress, const struct secrets *secrets, struct arena *arena,
                          struct process_plan *process)
{
    unsigned port = LOCAL_FIRST_ROUTE_PORT;
    for (size_t i = 0; i < secrets->count; i++)
        if (secrets->items[i].secret->route)
            add_variable(arena, process, secrets->items[i].secret->variable,
                         arena_format(arena, "http://127.0.0.1:%u", port++));
    if (!egress->broker->has_proxy)
        return;
    for (const char *const *name = KEYS("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"); *name; name++)
        add_variable(arena, process, *name, arena_format(arena, "http://127.0.0.1:%d", LOCAL_PROXY_PORT));
    for (const char *const *name = KEYS("no_proxy", "NO_PROXY"); *name; name++)
        add_variable(arena, process, *name, "localhost,127.0.0.1,::1");
}

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct egress *egress = OWNER_OF(operation, struct egress, operation);
    if (egress->broker->frames >= 0)
        frame_append(&egress->to_broker, frame);
    return true;
}

void egress_take_unowned(struct egress *egress, const struct frame *frame)
{
    if (frame->kind == FRAME_OPEN_EGRESS)
        link_find(egress->link, frame->channel)->owner = &egress->operation;
    take_frame(&egress->operation, frame);
}

/* The broker reads what the job sends, so it is not trusted either: it may speak only on its own channels. */
static bool pass_to_init(struct egress *egress, const struct frame *frame)
{
    const struct channel *channel = link_find(egress->link, frame->channel);
    if (frame->channel == CONTROL_CHANNEL && frame->kind != FRAME_DATAGRAM && frame->kind != FRAME_LISTEN)
        return false;
    if (frame->channel != CONTROL_CHANNEL && channel && channel->owner != &egress->operation)
        return false;
    return link_try_send(egress->link, frame);
}

static void read_broker(struct egress *egress)
{
    struct frame frame;
    long got = frame_reader_fill(&egress->from_broker, egress->broker->frames);
    int found;
    while ((found = frame_next(&egress->from_broker, &frame)) > 0 && pass_to_init(egress, &frame))
        continue;
    if (found != 0 || got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        broker_lose(egress->broker);
}

static void write_broker(struct egress *egress)
{
    struct buffer *backlog = &egress->to_broker;
    ssize_t sent = backlog->length ? send(egress->broker->frames, backlog->data, backlog->length, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        buffer_drop_front(backlog, (size_t)sent);
    if (!egress_is_backed_up(egress))
        egress->backed_up_since = 0;
    else if (sent > 0 || !egress->backed_up_since)
        egress->backed_up_since = clock_now();
    if (egress->backed_up_since)
        operation_wake_at(&egress->operation, egress->backed_up_since + BROKER_PATIENCE);
    if ((sent < 0 && errno != EAGAIN && errno != EINTR) ||
        (egress->backed_up_since && clock_now() >= egress->backed_up_since + BROKER_PATIENCE))
        broker_lose(egress->broker);
}

static void tell_broker(struct egress *egress, char message)
{
    if (send(egress->broker->control, &message, 1, MSG_NOSIGNAL) != 1)
        broker_lose(egress->broker);
}

static void advance_settling(struct egress *egress, bool has_answer)
{
    char answer = 0;
    if (egress->settling == SETTLE_TO_ASK && egress->to_broker.length == 0) {
        egress->settling = SETTLE_ASKED;
        tell_broker(egress, BROKER_SETTLE);
    }
    if (has_answer && recv(egress->broker->control, &answer, 1, 0) == 1 && answer == BROKER_SETTLED) {
        egress->settling = NOT_SETTLING;
        loop_repeat(egress->operation.loop);
    } else if (has_answer || clock_now() >= egress->settle_deadline) {
        broker_lose(egress->broker);
    } else {
        operation_watch(&egress->operation, CONTROL, egress->broker->control, POLLIN);
        operation_wake_at(&egress->operation, egress->settle_deadline);
    }
}

static void take_loss(struct egress *egress)
{
    buffer_free(&egress->to_broker);
    if (egress->settling != NOT_SETTLING)
        loop_repeat(egress->operation.loop);
    egress->settling = NOT_SETTLING;
    if (egress->link->control.state == CONTROL_NETWORKED && !egress->has_reported_loss) {
        link_send(egress->link, (struct frame){FRAME_NETWORK_END, CONTROL_CHANNEL});
        egress->has_reported_loss = true;
    }
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct egress *egress = OWNER_OF(operation, struct egress, operation);
    struct broker_process *broker = egress->broker;
    if (broker->frames >= 0 && (ready[FRAMES] & ~POLLOUT))
        read_broker(egress);
    if (broker->frames >= 0)
        write_broker(egress);
    if (broker->frames >= 0 && egress->settling != NOT_SETTLING)
        advance_settling(egress, ready[CONTROL]);
    if (broker->frames < 0)
        take_loss(egress);
    operation_watch(operation, FRAMES, broker->frames,
                    (short)((link_has_room(egress->link) ? POLLIN : 0) | (egress->to_broker.length ? POLLOUT : 0)));
}

void egress_start(struct egress *egress, struct broker_process *broker, struct link *link, struct loop *loop)
{
    *egress = (struct egress){.operation = {advance, take_frame}, .broker = broker, .link = link};
    if (broker->connection_log >= 0)
        operation_start(&egress->operation, loop);
}

void egress_free(struct egress *egress)
{
    operation_finish(&egress->operation);
    buffer_free(&egress->from_broker.bytes);
    buffer_free(&egress->to_broker);
}

bool egress_is_backed_up(const struct egress *egress)
{
    return egress->to_broker.length > BACKLOG_BYTES;
}

static void have_init_listen(struct egress *egress, const struct secrets *secrets)
{
    AUTO_BUFFER struct buffer ports = {0};
    uint16_t port = LOCAL_FIRST_ROUTE_PORT;
    for (size_t i = 0; i < secrets->count; i++) {
        if (secrets->items[i].secret->route) {
            buffer_append(&ports, &port, sizeof(port));
            port++;
        }
    }
    if (egress->broker->has_proxy)
        buffer_append(&ports, &(uint16_t){LOCAL_PROXY_PORT}, sizeof(uint16_t));
    link_send(egress->link, (struct frame){FRAME_NETWORK, CONTROL_CHANNEL, .body = ports.data, .length = ports.length});
}

void egress_begin_job(struct egress *egress, const struct secrets *secrets)
{
    if (!operation_is_running(&egress->operation))
        return;
    if (egress->link->control.state != CONTROL_NETWORKED)
        have_init_listen(egress, secrets);
    tell_broker(egress, BROKER_BEGIN_JOB);
    /* If the broker has just ended a connection, the init must hear of that before the job can write to it. */
    if (egress->broker->frames >= 0)
        read_broker(egress);
    if (egress->broker->frames < 0)
        take_loss(egress);
}

void egress_settle(struct egress *egress)
{
    if (!operation_is_running(&egress->operation))
        return;
    egress->settling = SETTLE_TO_ASK;
    egress->settle_deadline = clock_now() + BROKER_PATIENCE;
    loop_repeat(egress->operation.loop);
}

bool egress_is_settled(const struct egress *egress)
{
    return egress->settling == NOT_SETTLING;
}
