/* The host's whole side of the protocol, with the input as its init; and the broker's end of the egress channels. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/result/result_writer.h"
#include "runtime/sandbox/baseline.h"
#include "runtime/sandbox/file_operation.h"
#include "runtime/sandbox/port.h"
#include "runtime/sandbox/upload.h"
#include "runtime/sandbox/warm_interpreter.h"
#include "runtime/wire/streams.h"
#include "test/fake/sandbox.h"
#include "test/fuzz/targets.h"

#define SECRET "hunter2hunter2"

enum { DISK_BYTES = 4096, OUTPUT_BYTES = 64, PEERS_MAX = 16 };
/* The bits of the input's first byte. */
enum { WITH_BROKER = 1, WITH_INTERPRETER = 2, WITH_TRANSFERS = 4, WITH_CANCEL = 8, FILE_ACTION_SHIFT = 4 };
/* Without transfers, the bits of their action are free. */
enum { WITH_PORT = 1 << FILE_ACTION_SHIFT, WITH_BASELINE = 2 << FILE_ACTION_SHIFT };

/* Plays the init by sending the input a frame at a time, and a broker that takes everything. */
struct peers {
    struct operation operation;
    struct fake_sandbox *fake;
    struct bytes rest;
    size_t last_turn;
    int broker_control, broker_frames;
};

static void discard_input(int fd)
{
    char chunk[4096];
    while (read(fd, chunk, sizeof(chunk)) > 0)
        continue;
}

static void play_peers(struct operation *operation, const short ready[WATCHED_MAX])
{
    (void)ready;
    struct peers *peers = OWNER_OF(operation, struct peers, operation);
    struct frame_header header = {0};
    char message;
    operation_wake_at(operation, 0);
    discard_input(peers->fake->init_input);
    discard_input(peers->broker_frames);
    if (read(peers->broker_control, &message, 1) == 1 && message == BROKER_SETTLE)
        CHECK(write(peers->broker_control, &(char){BROKER_SETTLED}, 1) == 1);
    /* The supervisor gets a few turns to act on each frame before the next comes. */
    if (operation->loop->turns < peers->last_turn + 4)
        return;
    peers->last_turn = operation->loop->turns;
    if (peers->rest.length >= sizeof(header))
        memcpy(&header, peers->rest.data, sizeof(header));
    ssize_t sent =
        write(peers->fake->init_output, peers->rest.data, MIN(peers->rest.length, sizeof(header) + header.length));
    if (sent > 0)
        peers->rest = (struct bytes){peers->rest.data + sent, peers->rest.length - (size_t)sent};
    if (peers->rest.length == 0)
        close_fd(&peers->fake->init_output);
}

static void add_broker(struct peers *peers)
{
    int control[2], frames[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, control) == 0 &&
          socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, frames) == 0 &&
          write(control[1], &(char){BROKER_READY}, 1) == 1);
    peers->fake->supervisor.sandbox.broker = (struct broker_process){control[0], frames[0], memfd_create("log", 0)};
    peers->broker_control = control[1];
    peers->broker_frames = frames[1];
}

static void check_result(const struct result *result)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t total = 0;
    for (size_t i = 0; i < result->file_count; i++) {
        const struct output_file *file = &result->files[i];
        total += file->size;
        CHECK(!path_workspace_fault(file->path) && !strstr(file->path, SECRET));
        CHECK(!memmem(buffer_text(&result->contents.tail) + file->contents.offset, file->size, SECRET, strlen(SECRET)));
    }
    for (int stream = 0; stream < 2; stream++) {
        const struct buffer *kept = &result->streams[stream].kept.tail;
        CHECK(kept->length <= OUTPUT_BYTES && !memmem(buffer_text(kept), kept->length, SECRET, strlen(SECRET)));
    }
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    result_write(&json, result);
    json_finish(&json);
    CHECK(total <= DISK_BYTES && utf8_is_valid(text.data, text.length));
}

static void start_interpreter(struct supervisor *supervisor, struct warm_interpreter *python,
                              const struct job_request *request)
{
    static const struct role role;
    static const struct request no_request;
    struct plan plan = {
        .request = &no_request, .sandbox = {.role = &role, .limits = request->limits}, .process = request->process};
    struct error warning, err;
    if (warm_interpreter_start(python, supervisor, &plan, request->filter, -1, &warning, &err) == 0)
        warm_interpreter_can_serve(python, &plan);
}

static void use_port(struct supervisor *supervisor)
{
    CLEANUP(port_close) struct port_connection connection;
    port_connect(&connection, supervisor, 80);
    while (operation_is_running(&connection.operation)) {
        if (port_wants_data(&connection))
            port_write(&connection, "data", 4, true);
        supervisor_idle(supervisor, -1, 0, &(struct error){0});
    }
    const struct buffer *received = &connection.received;
    CHECK(connection.outcome.code != ERROR_NONE || connection.has_received_end);
    CHECK(connection.is_connected || received->length == 0);
    CHECK(!memmem(buffer_text(received), received->length, SECRET, strlen(SECRET)));
    port_consume(&connection, received->length);
}

static void use_baseline(struct supervisor *supervisor)
{
    CLEANUP(spool_free) struct spool tar = {0};
    struct error err;
    baseline_ask(supervisor, BASELINE_RESTORE, "/workspace", -1, &err);
    baseline_export(supervisor, "/workspace", DISK_BYTES, &tar, -1, &err);
    CHECK(spool_length(&tar) <= DISK_BYTES);
}

static void run_operations(struct supervisor *supervisor, unsigned scenario)
{
    CLEANUP(result_free) struct result result = {0}, listing = {0};
    CLEANUP(file_operation_free) struct file_operation files = {0};
    struct input_file file = {.path = "in", .contents = {"data", 4}};
    struct job_request request = fake_job_request(KEYS("cat"), &result);
    struct warm_interpreter python = {0};
    struct download download = {0};
    struct upload upload = {0};
    struct job job;
    request.limits.value[LIMIT_DISK] = DISK_BYTES;
    request.process = (struct process_plan){.argv = request.process.argv,
                                            .files = &file,
                                            .file_count = 1,
                                            .input = file.contents,
                                            .collect = names_of(KEYS("*.txt", "out/**", "[a-c]?/*")),
                                            .timeout_ms = request.process.timeout_ms,
                                            .output_bytes = OUTPUT_BYTES};
    if ((scenario & (WITH_BASELINE | WITH_TRANSFERS)) == WITH_BASELINE)
        use_baseline(supervisor);
    if (scenario & WITH_INTERPRETER)
        start_interpreter(supervisor, &python, &request);
    job_start(&job, supervisor, &request);
    if (scenario & WITH_TRANSFERS) {
        upload_start(&upload, supervisor, "put", FILE_REGULAR, (struct attributes){0});
        upload_write(&upload, "data", 4, true);
        download_start(&download, supervisor,
                       &(struct collection){request.process.collect, DISK_BYTES, {.dir = -1}, &listing});
        const struct wire_file_request asked = {.file_bytes_max = DISK_BYTES,
                                                .action = (scenario >> FILE_ACTION_SHIFT) % FILES_WRITE};
        file_operation_start(&files, supervisor,
                             &(struct file_order){.request = asked, .path = "a", .second_path = ""});
        supervisor_run(supervisor, &upload.operation);
    }
    if ((scenario & (WITH_PORT | WITH_TRANSFERS)) == WITH_PORT)
        use_port(supervisor);
    if (scenario & WITH_CANCEL)
        job_cancel(&job);
    supervisor_run(supervisor, &job.operation);
    supervisor_run(supervisor, &download.operation);
    /* What is left of the input meets an idle supervisor. */
    CHECK(supervisor_idle(supervisor, -1, NEVER, &(struct error){0}) < 0);
    check_refusal(&supervisor->failure);
    CHECK(job.has_exited || (result.status != STATUS_EXITED && result.status != STATUS_SIGNALED));
    struct bytes released = file_operation_peek(&files);
    CHECK(!operation_is_running(&files.operation) && !memmem(released.data, released.length, SECRET, strlen(SECRET)));
    check_result(&result);
    buffer_free(&python.facts);
}

void fuzz_frames(const char *bytes, size_t length)
{
    struct fake_sandbox fake;
    struct error err;
    if (length == 0)
        return;
    struct peers peers = {{play_peers}, &fake, {bytes + 1, length - 1}, .broker_control = -1, .broker_frames = -1};
    fake_sandbox_open(&fake, SANDBOX_FOR_SESSION);
    CHECK(fcntl(fake.init_input, F_SETFL, O_NONBLOCK) == 0 && fcntl(fake.init_output, F_SETFL, O_NONBLOCK) == 0);
    mask_add(&fake.secrets.mask_arena, &fake.secrets.mask, SECRET);
    operation_start(&peers.operation, &fake.supervisor.loop);
    if (bytes[0] & WITH_BROKER)
        add_broker(&peers);
    if (supervisor_await_start(&fake.supervisor, -1, &err) == 0)
        run_operations(&fake.supervisor, (unsigned char)bytes[0]);
    fake_sandbox_close(&fake);
    close_fd(&peers.broker_control);
    close_fd(&peers.broker_frames);
}

/* The port says what the connection's other end does. */
static int open_connection(struct streams *streams, const struct frame *opening)
{
    struct wire_address to = FRAME_HEAD(opening, struct wire_address);
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    CHECK(write_all(ends[1], &to, to.address % sizeof(to)) == 0);
    if (to.port & 1)
        shutdown(ends[1], SHUT_WR);
    if (to.port & 2)
        close_fd(&ends[1]);
    streams_attach(streams, opening->channel, ends[0]);
    return ends[1];
}

void fuzz_streams(const char *bytes, size_t length)
{
    CLEANUP(link_free) struct link link = link_make(SIDE_HOST);
    struct streams streams;
    struct frame frame;
    struct operation *owner;
    int peers[PEERS_MAX], outcome = 0;
    size_t peer_count = 0;
    link.control.state = CONTROL_NETWORKED;
    CHECK(streams_begin(&streams, &link) == 0);
    for (size_t at = 0, piece; at < length && outcome == 0; at += piece) {
        piece = MIN(length - at, 23);
        buffer_append(&link.reader.bytes, bytes + at, piece);
        while ((outcome = link_receive(&link, &frame, &owner)) == 1) {
            if (frame.kind == FRAME_OPEN_EGRESS && peer_count < PEERS_MAX)
                peers[peer_count++] = open_connection(&streams, &frame);
            else
                streams_take_frame(&streams, &frame);
        }
        streams_pump(&streams);
    }
    CHECK(streams.count <= peer_count);
    streams_reset_all(&streams);
    CHECK(!streams_have_unread(&streams) && !streams_have_unwritten(&streams));
    while (peer_count)
        close_fd(&peers[--peer_count]);
    streams_free(&streams);
}
