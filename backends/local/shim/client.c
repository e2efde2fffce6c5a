#include "backends/local/shim/client.h"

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
#define PUBLISH_BINARY "/bin/true"
#define UNIX_SCHEME "unix://"

enum { OUTPUT_MAX = 4096, SEND_SECONDS = 10 };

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
    char dropped[OUTPUT_MAX];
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
    *call = (struct shim_call){.next = shim->pending, .method = method, .stream = shim->last_stream};
    ttrpc_append(&out, TTRPC_REQUEST, call->stream, &envelope.base);
    if (ttrpc_send(shim->connection, &out, deadline == INT64_MAX ? clock_now() + SEND_SECONDS * SECOND : deadline) <
        0) {
        close_fd(&shim->connection);
        return fail(err, ERROR_SANDBOX_FAILED, "%s: the shim has gone", method);
    }
    shim->pending = call;
    return 0;
}

/* Kata's runtime-rs follows the cause with a backtrace of unnamed frames, with its newlines escaped once or more. */
static void drop_backtrace(struct error *err)
{
    char *end = strstr(err->message, "Stack backtrace:");
    if (!end)
        return;
    while (end - err->message >= 2 && (end[-1] == '\\' || (end[-1] == 'n' && end[-2] == '\\')))
        end--;
    *end = '\0';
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
    if (call.status) {
        error_set(err, ERROR_SANDBOX_FAILED, "%s: the shim says: %.600s", method, buffer_text(&call.answer));
        drop_backtrace(err);
    } else if (answer) {
        buffer_append(answer, call.answer.data, call.answer.length);
    }
    buffer_free(&call.answer);
    return call.status ? -1 : 0;
}

/* There is no daemon. A shim only derives its own socket's name from the address. */
static char *daemon_address(struct arena *arena, const struct shim_settings *settings)
{
    return arena_format(arena, "%s/containerd", settings->sockets);
}

static char *events_address(struct arena *arena, const struct shim_settings *settings)
{
    return arena_format(arena, "%s/events", settings->sockets);
}

static _Noreturn void exec_shim(const struct shim_settings *settings, const char *verb, const int stdio[3])
{
    struct arena arena = {0};
    struct names command = {0};
    const char *daemon = daemon_address(&arena, settings);
    names_add(&arena, &command, settings->program);
    for (size_t i = 0; i < settings->args.count; i++)
        names_add(&arena, &command, settings->args.items[i]);
    const char *const rest[] = {"-namespace",      NAMESPACE,        "-address", daemon,
                                "-publish-binary", PUBLISH_BINARY,   "-id",      settings->id,
                                "-bundle",         settings->bundle, verb,       NULL};
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        names_add(&arena, &command, rest[i]);
    int directory = (int)(basename(settings->program) - settings->program - 1);
    const char *const env[] = {arena_format(&arena, "PATH=%.*s:" SYSTEM_PATH, directory, settings->program),
                               arena_format(&arena, "TTRPC_ADDRESS=%s", events_address(&arena, settings)),
                               arena_format(&arena, "GRPC_ADDRESS=%s", daemon), "NAMESPACE=" NAMESPACE, NULL};
    reset_signals();
    if (dup2(stdio[0], 0) >= 0 && dup2(stdio[1], 1) >= 0 && dup2(stdio[2], 2) >= 0 && chdir(settings->bundle) == 0)
        execve(settings->program, (char *const *)command.items, (char *const *)env);
    _exit(127);
}

/* The output of one run of the shim's program. */
struct shim_output {
    struct buffer out, errors;
    bool refused; /* it exited by itself, with a status other than 0 */
};

static void shim_output_free(struct shim_output *output)
{
    buffer_free(&output->out);
    buffer_free(&output->errors);
}

static void read_output(int pipe, struct buffer *text)
{
    fcntl(pipe, F_SETFL, O_NONBLOCK);
    ssize_t got = read(pipe, buffer_reserve(text, OUTPUT_MAX), OUTPUT_MAX);
    buffer_commit(text, got > 0 ? (size_t)got : 0);
}

static int open_pipe(int *reading, int *writing)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *reading = ends[0];
    *writing = ends[1];
    return 0;
}

/* This waits for the exit rather than the end of the output, which the daemon left by `start` may hold open. */
static int run_verb(struct shim *shim, const char *verb, ProtobufCBinaryData input, struct shim_output *output,
                    int64_t deadline, struct error *err)
{
    AUTO_CLOSE int in = -1, to_in = -1, out = -1, from_out = -1, errors = -1, from_errors = -1;
    int status = -1, over = 0;
    shim_output_free(output);
    *output = (struct shim_output){0};
    if (open_pipe(&in, &to_in) < 0 || open_pipe(&from_out, &out) < 0 || open_pipe(&from_errors, &errors) < 0 ||
        fcntl(to_in, F_SETFL, O_NONBLOCK) < 0 || write_all(to_in, input.data, input.len) < 0)
        return fail_errno(err, "cannot make the shim's pipes");
    close_fd(&to_in);
    pid_t child = fork();
    if (child == 0)
        exec_shim(&shim->settings, verb, (const int[]){in, out, errors});
    if (child < 0)
        return fail_errno(err, "cannot start %.300s", shim->settings.program);
    AUTO_CLOSE int exited = (int)syscall(SYS_pidfd_open, child, 0);
    while (over == 0)
        over = shim_pump(shim, exited, deadline, err);
    if (over < 0)
        kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    read_output(from_out, &output->out);
    read_output(from_errors, &output->errors);
    if (over < 0)
        return fail_within(err, "%s", verb);
    if ((output->refused = status != 0))
        return fail(err, ERROR_SANDBOX_FAILED, "the shim's `%s` failed: %.600s%.300s", verb,
                    buffer_text(&output->errors), buffer_text(&output->out));
    return 0;
}

/*
 * Shims from containerd 2.4 fail, before they do anything, unless their stdin has these parameters. Those of 1.6
 * mistake the same bytes for their options and fail later. So the parameters are sent only after a start without them
 * has failed.
 */
static int run_start(struct shim *shim, struct shim_output *output, int64_t deadline, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    if (run_verb(shim, "start", (ProtobufCBinaryData){0}, output, deadline, err) == 0)
        return 0;
    if (!output->refused)
        return -1;
    Pb__BootstrapParams parameters = PB__BOOTSTRAP_PARAMS__INIT;
    parameters.instance_id = (char *)shim->settings.id;
    parameters.namespace_name = NAMESPACE;
    parameters.ttrpc_address = events_address(&arena, &shim->settings);
    parameters.grpc_address = daemon_address(&arena, &shim->settings);
    parameters.publish_binary = PUBLISH_BINARY;
    return run_verb(shim, "start", message_pack(&arena, &parameters.base), output, deadline, err);
}

/* Shims from containerd 2.3 print the message itself. Older ones end with a line: the same in JSON, or the address. */
static Pb__BootstrapResult read_start_result(struct arena *arena, const struct buffer *out)
{
    const Pb__BootstrapResult *packed = message_unpack(arena, &pb__bootstrap_result__descriptor,
                                                       (ProtobufCBinaryData){out->length, (uint8_t *)out->data});
    if (packed && starts_with(packed->address, UNIX_SCHEME))
        return *packed;
    Pb__BootstrapResult result = PB__BOOTSTRAP_RESULT__INIT;
    AUTO_BUFFER struct buffer line = {0};
    const struct node *description;
    struct error ignored;
    char *text = arena_string(arena, buffer_text(out));
    for (size_t length = strlen(text); length && text[length - 1] == '\n';)
        text[--length] = '\0';
    result.address = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    buffer_add(&line, result.address);
    if (result.address[0] == '{' && json_parse(arena, &line, &description, &ignored) == 0) {
        result.address = (char *)node_text(description, "address", "");
        result.protocol = (char *)node_text(description, "protocol", "");
        result.version = strcmp(node_text(description, "version", ""), "3") == 0 ? 3 : 2;
    }
    return result;
}

static int connect_to_started(struct shim *shim, const struct shim_output *output, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const Pb__BootstrapResult result = read_start_result(&arena, &output->out);
    if (!starts_with(result.address, UNIX_SCHEME) || (*result.protocol && strcmp(result.protocol, "ttrpc") != 0))
        return fail(err, ERROR_SANDBOX_FAILED,
                    "the shim's `start` gave no ttrpc address, but \"%.500s%.300s\"; check that the class's path is a "
                    "containerd shim v2",
                    buffer_text(&output->errors), buffer_text(&output->out));
    const char *path = result.address + strlen(UNIX_SCHEME);
    shim->service = result.version == 3 ? "containerd.task.v3.Task" : "containerd.task.v2.Task";
    snprintf(shim->address, sizeof(shim->address), "%s", path);
    shim->connection = unix_connect(path, SOCK_STREAM | SOCK_NONBLOCK);
    return shim->connection < 0 ? fail_errno(err, "cannot connect to the shim at %.300s", result.address) : 0;
}

int shim_start(struct shim *shim, const struct shim_settings *settings, int64_t deadline, struct error *err)
{
    *shim = (struct shim){.settings = *settings, .connection = -1, .logs = {-1, -1}, .events = SHIM_EVENTS_CLOSED};
    AUTO_FREE char *log = xformat("%s/log", settings->bundle);
    CLEANUP(arena_free) struct arena arena = {0};
    CLEANUP(shim_output_free) struct shim_output output = {0};
    if ((mkfifo(log, 0600) < 0 && errno != EEXIST) || (shim->logs[0] = open(log, O_RDWR | O_NONBLOCK | O_CLOEXEC)) < 0)
        return fail_errno(err, "cannot make the shim's log %.300s", log);
    if (settings->syslog && (shim->logs[1] = unix_bind(settings->syslog, SOCK_DGRAM | SOCK_NONBLOCK)) < 0)
        return fail_errno(err, "cannot offer the shim a syslog socket at %s", settings->syslog);
    if (shim_events_listen(&shim->events, events_address(&arena, settings), err) < 0 ||
        run_start(shim, &output, deadline, err) < 0)
        return -1;
    return connect_to_started(shim, &output, err);
}

int shim_join(struct shim *shim, const struct shim_settings *settings, const char *service, const char *address,
              struct error *err)
{
    *shim = (struct shim){.settings = *settings, .service = service, .logs = {-1, -1}, .events = SHIM_EVENTS_CLOSED};
    shim->connection = unix_connect(address, SOCK_STREAM | SOCK_NONBLOCK);
    return shim->connection < 0 ? fail_errno(err, "cannot connect to the shim at %.300s", address) : 0;
}

int shim_clear_crashed(struct shim *shim, int64_t deadline, struct error *err)
{
    CLEANUP(shim_output_free) struct shim_output output = {0};
    close_fd(&shim->connection);
    return run_verb(shim, "delete", (ProtobufCBinaryData){0}, &output, deadline, err);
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
