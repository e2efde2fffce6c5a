/* From a worker's events, through a socket, to the front's response. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cmd/front/renderer.h"
#include "runtime/base/files.h"
#include "server/protocol/record.h"
#include "server/worker/output_events.h"
#include "test/unit/support.h"

enum { MIB = 1 << 20, WORKER = 0, FRONT = 1 };

static int ends[2];
static struct state state;
static struct result result;
static struct renderer renderer;
static struct buffer response, expected;

static void begin(void)
{
    cr_assert(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    state = (struct state){.path = scratch_directory(), .fd = open(scratch_directory(), O_RDONLY)};
    result = (struct result){.id = "0123456789abcdef01234567", .status = STATUS_EXITED};
    result_use_disk(&result, &state);
}

static void finish(void)
{
    renderer_free(&renderer);
    result_free(&result);
    buffer_free(&response);
    buffer_free(&expected);
    end_test();
}

TestSuite(events, .init = begin, .fini = finish, .timeout = 120);

/* Renders all that has been sent, and checks that the front never holds much of it. False at a malformed event. */
static bool render(void)
{
    while (renderer.state != RENDERED) {
        if (renderer_needs_event(&renderer)) {
            int got = event_receive(ends[FRONT], &renderer.event, true);
            if (got < 0 && errno == EAGAIN)
                return true;
            if (got <= 0 || renderer_take_event(&renderer) < 0)
                return false;
        } else if (renderer_step(&renderer) < 0) {
            return false;
        }
        cr_assert(renderer.body.length < MIB);
        buffer_append(&response, renderer.body.data, renderer.body.length);
        buffer_truncate(&renderer.body, 0);
    }
    return true;
}

static void add_repeated(struct spool *spool, const char *text, size_t times)
{
    while (times--)
        cr_assert(spool_append(spool, text, strlen(text), &err) == 0);
}

static void add_file(const char *path, const char *text, size_t times)
{
    uint64_t start = spool_length(&result.contents);
    add_repeated(&result.contents, text, times);
    uint64_t size = spool_length(&result.contents) - start;
    *ARENA_PUSH(&result.arena, result.files, result.file_count) = (struct output_file){
        .path = path,
        .size = size,
        .contents = spool_part(&result.contents, start, size),
        .attributes = {.mode = 0755, .has_mode = true, .mtime_ns = -1500000000, .has_mtime = true},
    };
}

static void fill_result(size_t times)
{
    static const struct connection_log network = {
        .allowed = {.count = 1, .entries = {{"a.example", 443, CONNECTION_TLS_FAILED}}},
        .denied = {.count = 1, .omitted = 3, .entries = {{"b.example", 0, CONNECTION_NOT_LISTED}}},
    };
    add_repeated(&result.streams[0].kept, "\xC3\xA9\n\xF0\x9F\x98\x80", times);
    add_repeated(&result.streams[1].kept, "\xFF-", times);
    add_file("text", "one \"two\"\n", times);
    add_file("empty", "", 1);
    add_file("binary", "\xFE", times);
    ARENA_PUSH(&result.arena, result.directories, result.directory_count)->path = "directory";
    *ARENA_PUSH(&result.arena, result.skipped, result.skipped_count) =
        (struct skipped_file){.path = "link", .reason = "symlink", .link = "text"};
    result.status = STATUS_SIGNALED;
    result.signal = 11;
    result.streams[0].cap = (struct output_cap){.limit = 5, .total = 9};
    result.streams[1].masked = 2;
    result.role = "role", result.tier = "tier", result.runtime_class = "class";
    result.backend = "runc", result.image = "image";
    result.image_digest = digest_of("", 0);
    result.limits = (struct limits){{1, 2, 3, 4, 5, 6}};
    result.usage = (struct usage){1000, 2000, 3000, 4};
    result.warm = result.in_session = result.broker_lost = true;
    result.network = &network;
    result.error = (struct error){ERROR_DELIVERY_FAILED, "a message"};
}

static uint64_t send_result(void)
{
    CLEANUP(packed_result_free) struct packed_result packed = {.kind = EVENT_RESULT};
    struct json json = json_to_buffer(&expected, JSON_COMPACT);
    result_write(&json, &result);
    json_finish(&json);
    buffer_add(&expected, "\n");
    result_pack(&result, &packed);
    cr_assert(packed_result_send(ends[WORKER], &packed, -1) == 0);
    return packed.bytes_in_files;
}

static void expect_the_result(void)
{
    cr_assert(render() && renderer.state == RENDERED && renderer.status == 200);
    expect_text(buffer_text(&response), buffer_text(&expected));
}

Test(events, a_small_result_is_one_message_and_reads_as_it_would_without_a_server)
{
    fill_result(3);
    cr_assert(send_result() == 0);
    expect_the_result();
}

Test(events, a_result_that_is_too_long_for_a_message_goes_in_a_memory_file)
{
    fill_result(20000);
    cr_assert(send_result() > 400000);
    expect_the_result();
}

Test(events, a_large_results_files_are_handed_over_and_outlast_the_worker)
{
    fill_result(200000);
    cr_assert(send_result() > 4 * MIB - 200000);
    result_free(&result);
    close(ends[WORKER]);
    expect_the_result();
}

Test(events, what_did_not_fit_on_the_disk_still_arrives)
{
    fill_result(200000);
    struct spool *spool = &result.contents;
    int read_only = open(FORMAT("/proc/self/fd/%d", spool->file), O_RDONLY);
    cr_assert(spool->in_file && spool->tail.length && dup2(read_only, spool->file) >= 0);
    send_result();
    expect_the_result();
}

/* Takes the output lines off the response, which then has only the result. */
static void expect_streamed_stdout(void)
{
    AUTO_BUFFER struct buffer text = {0}, line = {0};
    const char *at = strchr(response.data, '\n') + 1;
    for (; strncmp(at, "{\"event\":\"output\"", strlen("{\"event\":\"output\"")) == 0; at += line.length + 1) {
        const struct node *event;
        buffer_truncate(&line, 0);
        buffer_append(&line, at,
                      (size_t)((const char *)memchr(at, '\n', response.length - (size_t)(at - response.data)) - at));
        cr_assert(json_parse(&test_arena, &line, &event, &err) == 0 && !node_get(event, "base64"));
        buffer_add(&text, node_text(event, "text", ""));
    }
    expect_text(digest_of(text.data, text.length).hex, digest_of_bytes(spool_whole(&result.streams[0].kept)).hex);
    expect_text(at, buffer_text(&expected));
}

Test(events, a_stream_whose_reader_stalls_still_takes_its_result_and_loses_no_output)
{
    struct output_events events = {.socket = ends[WORKER], .result = &result};
    struct output_watcher watcher = output_events_watcher(&events);
    /* Events end inside these characters. */
    add_repeated(&result.streams[0].kept, "\xE2\x82\xAC", 400000);
    cr_assert(watcher.catch_up(watcher.context) && render() && watcher.catch_up(watcher.context));
    cr_assert(events.sent[0] % 3 != 0 && events.sent[0] < MIB / 2);
    send_result();
    cr_assert(render() && renderer.state == RENDERED);
    expect_streamed_stdout();
}

static bool accepts(const struct outgoing_event *first, const struct outgoing_event *second)
{
    renderer_free(&renderer);
    cr_assert(event_send(ends[WORKER], first) == 0 && (!second || event_send(ends[WORKER], second) == 0));
    return render();
}

#define EVENT(...) (&(struct outgoing_event){__VA_ARGS__})

Test(events, an_event_that_is_out_of_place_or_malformed_is_refused)
{
    const struct bytes three = {"abc", 3};
    const struct spool too_short = spool_on_file(spool_create_file(&state, &err), 10);
    cr_assert(accepts(EVENT(EVENT_FILE, .number = 6, .payload = three), EVENT(EVENT_DATA, .payload = three)));
    cr_assert(!accepts(EVENT(EVENT_FILE, .number = 5, .payload = three), EVENT(EVENT_DATA, .payload = three)));
    cr_assert(!accepts(EVENT(EVENT_STDOUT, .payload = three), NULL));
    cr_assert(!accepts(EVENT(EVENT_STARTED), EVENT(EVENT_DONE)));
    cr_assert(!accepts(EVENT(EVENT_KIND_COUNT), NULL));
    cr_assert(!accepts(EVENT(EVENT_ERROR, .number = 1000), NULL));
    cr_assert(!accepts(EVENT(EVENT_RESULT, .payload = three), NULL));
    cr_assert(!accepts(EVENT(EVENT_SESSIONS, .payload = three), NULL));
    cr_assert(!accepts(EVENT(EVENT_METRICS, .payload = spool_whole(&too_short)), NULL));
}

static void append(void *buffer, const char *bytes, size_t length)
{
    buffer_append(buffer, bytes, length);
}

Test(events, a_kept_result_that_is_cut_short_is_never_rendered_as_another)
{
    AUTO_BUFFER struct buffer packed = {0};
    add_file("file", "contents", 1);
    result_pack_whole(&result, append, &packed);
    size_t accepted = 0;
    for (size_t length = 0; length <= packed.length; length++)
        accepted += accepts(EVENT(EVENT_KEPT_RESULT, .payload = {packed.data, length}), NULL);
    /* The whole, and the cut just before the file's entry, which only the length in the key's record can tell. */
    cr_assert(accepted == 2);
}

/* One record: "#" and digits is a number, "-" is NULL, and anything else is a text. */
static void add_record(struct buffer *out, const char *const *fields)
{
    size_t start = record_begin(out);
    for (; *fields; fields++) {
        if (**fields == '#')
            record_add_number(out, strtoull(*fields + 1, NULL, 10));
        else
            record_add_text(out, strcmp(*fields, "-") == 0 ? NULL : *fields);
    }
    record_end(out, start);
}

/* A later version has to read this, or say that it cannot. */
Test(events, version_2_of_a_kept_result_is_laid_out_as_it_always_was)
{
    AUTO_BUFFER struct buffer stored = {0};
    add_record(&stored, KEYS("id", "exited", "#7", "#0", "-", "", "#9", "#3", "#1", "#9", "#0", "#0", "r", "t", "c",
                             "runc", "host", "", "#1", "#50", "#1", "#0", "#0", "#1000", "#2000", "#3000", "#4", "#0",
                             "#0", "#0", "#3", "#0", "#0", "#0", "#2"));
    buffer_add(&stored, "out"
                        "hi");
    add_record(&stored, KEYS("#0", "f", "-", "-", "#2", "#1", "#420", "#0", "#0", "#1", "#0", "#2", "#1"));
    cr_assert(accepts(EVENT(EVENT_KEPT_RESULT, .payload = {stored.data, stored.length}), NULL));
    const char *const *parts =
        KEYS("'id':'id','status':'exited','exit_code':7", "'stdout':'out','stdout_bytes':3", "'masked':1",
             "'files':[{'path':'f','bytes':2,'mode':420,'text':'hi'}]",
             "'role':'r','tier':'t','runtime_class':'c','backend':'runc','image':'host'", "'warm':true",
             "'timeout_ms':50", "'setup_ms':0.001,'wall_ms':0.002,'cpu_ms':0.003,'peak_memory_bytes':4");
    for (char *quote = response.data; (quote = strchr(quote, '"'));)
        *quote = '\'';
    for (; *parts; parts++)
        expect_contains(response.data, *parts);
}
