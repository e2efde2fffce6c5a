#include "backends/shim/client.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/json.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/base/text.h"

#define NAMESPACE "runtier"
#define UNIX_SCHEME "unix://"

enum { PRINTED_MAX = 4096, SEND_SECONDS = 10 };

static int take_response(struct shim *shim, const struct ttrpc_frame *frame, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const Pb__Response *response = message_unpack(&arena, &pb__response__descriptor, frame->message);
    if (!response || frame->stream % 2 == 0 || frame->stream > shim->last_stream)
        return fail(err, ERROR_SANDBOX_FAILED, "the shim sent a malformed frame");
    for (struct shim_call **link = &shim->pending; *link; link = &(*link)->next) {
        struct shim_call *call = *link;
        if (call->stream != frame->stream)
            continue;
        *link = call->next;
        call->answered = true;
        call->status = response->status ? response->status->code : 0;
        ProtobufCBinaryData answer = call->status ? response->status->message : response->payload;
        buffer_append(&call->answer, answer.data, answer.len);
        break;
    }
    return 0;
}

static int read_responses(struct shim *shim, struct error *err)
{
    struct ttrpc_frame frame;
    if (!ttrpc_receive(shim->connection, &shim->in))
        return fail(err, ERROR_SANDBOX_FAILED, "the shim has gone");
    for (long taken; (taken = ttrpc_find(&shim->in, TTRPC_RESPONSE, &frame, err)) != 0;) {
        if (taken < 0 || take_response(shim, &frame, err) < 0)
            return -1;
        buffer_drop_front(&shim->in, (size_t)taken);
    }
    return 0;
}

int shim_pump(struct shim *shim, int extra, int64_t deadline, struct error *err)
{
    enum { EXTRA, CANCEL, RESPONSES, NEW_EVENTS, EVENTS, LOGS };
    struct pollfd watched[] = {
        [EXTRA] = {extra, POLLIN, 0},
        [CANCEL] = {shim->settings.cancel, POLLIN, 0},
        [RESPONSES] = {shim->connection, POLLIN, 0},
        [NEW_EVENTS] = {shim->events.listener, POLLIN, 0},
        [EVENTS] = {shim->events.connection, POLLIN, 0},
        [LOGS] = {shim->logs[0], POLLIN, 0},
        [LOGS + 1] = {shim->logs[1], POLLIN, 0},
    };
    if (clock_now() >= deadline)
        return fail(err, ERROR_SANDBOX_FAILED, "the shim did not answer in time");
    if (poll(watched, COUNT_OF(watched), deadline == INT64_MAX ? -1 : clock_ms_until(deadline)) <= 0)
        return 0;
    if (watched[CANCEL].revents)
        return fail(err, ERROR_CANCELLED, "cancelled");
    char dropped[PRINTED_MAX];
    for (int i = 0; i < 2; i++)
        if (watched[LOGS + i].revents && read(shim->logs[i], dropped, sizeof(dropped)) < 0 && errno != EAGAIN)
            close_fd(&shim->logs[i]);
    if (watched[NEW_EVENTS].revents || watched[EVENTS].revents)
        shim_events_serve(&shim->events);
    if (watched[RESPONSES].revents && read_responses(shim, err) < 0) {
        close_fd(&shim->connection);
        return -1;
    }
    return watched[EXTRA].revents != 0;
}

int shim_send(struct shim *shim, struct shim_call *call, const char *method, const ProtobufCMessage *request,
              int64_t deadline, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer out = {0};
    Pb__KeyValue namespace = PB__KEY_VALUE__INIT;
    namespace.key = "containerd-namespace-ttrpc";
    namespace.value = NAMESPACE;
    Pb__Request envelope = PB__REQUEST__INIT;
    envelope.service = (char *)shim->service;
    envelope.method = (char *)method;
    envelope.payload = message_pack(&arena, request);
    envelope.timeout_nano = deadline == INT64_MAX ? 0 : deadline - clock_now();
    envelope.n_metadata = 1;
    envelope.metadata = (Pb__KeyValue *[]){&namespace};

    shim->last_stream += shim->last_stream ? 2 : 1;
    *call = (struct shim_call){shim->pending, method, shim->last_stream};
    ttrpc_append(&out, TTRPC_REQUEST, call->stream, &envelope.base);
    if (ttrpc_send(shim->connection, &out, deadline == INT64_MAX ? clock_now() + SEND_SECONDS * SECOND : deadline) <
        0) {
        close_fd(&shim->connection);
        return fail(err, ERROR_SANDBOX_FAILED, "%s: the shim has gone", method);
    }
    shim->pending = call;
    return 0;
}

int shim_call(struct shim *shim, const char *method, const ProtobufCMessage *request, struct buffer *answer,
              int64_t deadline, struct error *err)
{
    struct shim_call call;
    if (shim_send(shim, &call, method, request, deadline, err) < 0)
        return -1;
    while (!call.answered && shim_pump(shim, -1, deadline, err) >= 0)
        continue;
    if (!call.answered) {
        shim->pending = call.next;
        return fail_within(err, "%s", method);
    }
    if (call.status)
        error_set(err, ERROR_SANDBOX_FAILED, "%s: the shim says: %.600s", method, buffer_text(&call.answer));
    else if (answer)
        buffer_append(answer, call.answer.data, call.answer.length);
    buffer_free(&call.answer);
    return call.status ? -1 : 0;
}

static _Noreturn void become_shim(const struct shim_settings *settings, const char *verb, int output)
{
    struct arena arena = {0};
    struct names command = {0};
    /* A shim only derives its own socket's name from the daemon's address. */
    const char *daemon = arena_format(&arena, "%s/containerd", settings->sockets);
    names_add(&arena, &command, settings->program);
    for (size_t i = 0; i < settings->args.count; i++)
        names_add(&arena, &command, settings->args.items[i]);
    const char *const rest[] = {"-namespace",      NAMESPACE,        "-address", daemon,
                                "-publish-binary", "/bin/true",      "-id",      settings->id,
                                "-bundle",         settings->bundle, verb,       NULL};
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        names_add(&arena, &command, rest[i]);
    int directory = (int)(basename(settings->program) - settings->program - 1);
    const char *const env[] = {arena_format(&arena, "PATH=%.*s:" SYSTEM_PATH, directory, settings->program),
                               arena_format(&arena, "TTRPC_ADDRESS=%s/events", settings->sockets),
                               arena_format(&arena, "GRPC_ADDRESS=%s", daemon), "NAMESPACE=" NAMESPACE, NULL};
    int empty[2];
    reset_signals();
    if (pipe2(empty, O_CLOEXEC) == 0 && dup2(empty[0], 0) >= 0 && dup2(output, 1) >= 0 && dup2(output, 2) >= 0 &&
        chdir(settings->bundle) == 0)
        execve(settings->program, (char *const *)command.items, (char *const *)env);
    _exit(127);
}

/* It waits for the exit and not for the end of the output, which the daemon that `start` leaves may hold open. */
static int run_verb(struct shim *shim, const char *verb, struct buffer *printed, int64_t deadline, struct error *err)
{
    int ends[2], status = -1, over = 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    AUTO_CLOSE int reading = ends[0], writing = ends[1];
    pid_t child = fork();
    if (child == 0)
        become_shim(&shim->settings, verb, writing);
    if (child < 0)
        return fail_errno(err, "cannot start %.300s", shim->settings.program);
    AUTO_CLOSE int exited = (int)syscall(SYS_pidfd_open, child, 0);
    while (over == 0)
        over = shim_pump(shim, exited, deadline, err);
    if (over < 0)
        kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    fcntl(reading, F_SETFL, O_NONBLOCK);
    ssize_t got = read(reading, buffer_reserve(printed, PRINTED_MAX), PRINTED_MAX);
    buffer_commit(printed, got > 0 ? (size_t)got : 0);
    if (over < 0)
        return fail_within(err, "%s", verb);
    if (status != 0)
        return fail(err, ERROR_SANDBOX_FAILED, "the shim's `%s` failed: %.600s", verb, buffer_text(printed));
    return 0;
}

/* The last line is the address or, from newer shims, JSON with the address and the version of the task service. */
static int connect_as_printed(struct shim *shim, struct buffer *printed, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer line = {0};
    const struct node *description = NULL;
    while (printed->length && printed->data[printed->length - 1] == '\n')
        buffer_truncate(printed, printed->length - 1);
    const char *all = buffer_text(printed), *last = strrchr(all, '\n') ? strrchr(all, '\n') + 1 : all;
    buffer_add(&line, last);
    if (last[0] == '{' && json_parse(&arena, &line, &description, err) < 0)
        description = NULL;
    const char *address = description ? node_text(description, "address", "") : last;
    if (!starts_with(address, UNIX_SCHEME) || strcmp(node_text(description, "protocol", "ttrpc"), "ttrpc") != 0)
        return fail(err, ERROR_SANDBOX_FAILED,
                    "the shim's `start` gave no ttrpc address, but \"%.500s\"; check that the class's path is a "
                    "containerd shim v2",
                    all);
    bool third = strcmp(node_text(description, "version", "2"), "3") == 0;
    shim->service = third ? "containerd.task.v3.Task" : "containerd.task.v2.Task";
    snprintf(shim->address, sizeof(shim->address), "%s", address + strlen(UNIX_SCHEME));
    shim->connection = unix_connect(address + strlen(UNIX_SCHEME), SOCK_STREAM | SOCK_NONBLOCK);
    return shim->connection < 0 ? fail_errno(err, "cannot connect to the shim at %.300s", address) : 0;
}

int shim_start(struct shim *shim, const struct shim_settings *settings, int64_t deadline, struct error *err)
{
    *shim = (struct shim){*settings, .connection = -1, .logs = {-1, -1}, .events = SHIM_EVENTS_CLOSED};
    AUTO_FREE char *log = xformat("%s/log", settings->bundle);
    AUTO_FREE char *events = xformat("%s/events", settings->sockets);
    AUTO_BUFFER struct buffer printed = {0};
    if ((mkfifo(log, 0600) < 0 && errno != EEXIST) || (shim->logs[0] = open(log, O_RDWR | O_NONBLOCK | O_CLOEXEC)) < 0)
        return fail_errno(err, "cannot make the shim's log %.300s", log);
    if (settings->syslog && (shim->logs[1] = unix_bind(settings->syslog, SOCK_DGRAM | SOCK_NONBLOCK)) < 0)
        return fail_errno(err, "cannot offer the shim a syslog socket at %s", settings->syslog);
    if (shim_events_listen(&shim->events, events, err) < 0 || run_verb(shim, "start", &printed, deadline, err) < 0)
        return -1;
    return connect_as_printed(shim, &printed, err);
}

int shim_join(struct shim *shim, const struct shim_settings *settings, const char *service, const char *address,
              struct error *err)
{
    *shim = (struct shim){*settings, service, .logs = {-1, -1}, .events = SHIM_EVENTS_CLOSED};
    shim->connection = unix_connect(address, SOCK_STREAM | SOCK_NONBLOCK);
    return shim->connection < 0 ? fail_errno(err, "cannot connect to the shim at %.300s", address) : 0;
}

int shim_clear_crashed(struct shim *shim, int64_t deadline, struct error *err)
{
    AUTO_BUFFER struct buffer printed = {0};
    close_fd(&shim->connection);
    return run_verb(shim, "delete", &printed, deadline, err);
}

void shim_close(struct shim *shim)
{
    close_fd(&shim->connection);
    close_fd(&shim->logs[0]);
    close_fd(&shim->logs[1]);
    buffer_free(&shim->in);
    shim_events_close(&shim->events);
    shim->pending = NULL;
}
