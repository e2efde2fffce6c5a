#include "cmd/front/renderer.h"

#include <string.h>

#include "cmd/front/render_descriptions.h"
#include "runtime/base/text.h"
#include "server/protocol/status_label.h"

#define JSON "application/json"
#define NDJSON "application/x-ndjson"

enum { HTTP_STATUS_MAX = 599 };

static void begin_body(struct renderer *renderer, unsigned status, const char *content_type, enum renderer_state state)
{
    renderer->status = status;
    renderer->content_type = content_type;
    renderer->length = LENGTH_UNKNOWN;
    renderer->state = state;
}

void renderer_set_json(struct renderer *renderer, const char *text)
{
    renderer_free(renderer);
    begin_body(renderer, HTTP_OK, JSON, RENDERED);
    buffer_add(&renderer->body, text);
}

void renderer_set_error(struct renderer *renderer, const char *run_id, const struct error *err)
{
    CLEANUP(result_free) struct result result = {0};
    if (run_id[0])
        snprintf(result.id, sizeof(result.id), "%.*s", RANDOM_ID_LENGTH, run_id);
    else
        random_id(result.id);
    result_fail(&result, err);
    result.in_session = result.state_lost = err->code == ERROR_SESSION_ENDED;

    renderer_free(renderer);
    begin_body(renderer, status_label(err->code), JSON, RENDERED);
    struct json json = json_to_buffer(&renderer->body, JSON_COMPACT);
    result_write(&json, &result);
    json_finish(&json);
    buffer_add(&renderer->body, "\n");
}

static int take_error(struct renderer *renderer)
{
    const struct event_header *header = &renderer->event.header;
    if (header->number == ERROR_NONE || header->number > ERROR_CANCELLED)
        return -1;
    struct error err = {.code = (enum error_code)header->number};
    snprintf(err.message, sizeof(err.message), "%s", buffer_text(&renderer->event.payload.tail));
    if (renderer->state == AWAITING_ENTRIES) {
        renderer->state = RENDERED;
        renderer->is_cut_short = true;
        return entries_end(&renderer->entries, &err, &renderer->body);
    }
    renderer_set_error(renderer, header->run_id, &err);
    return 0;
}

void renderer_set_done(struct renderer *renderer)
{
    renderer_set_json(renderer, "{\"ok\":true}\n");
}

static int take_done(struct renderer *renderer)
{
    renderer_set_done(renderer);
    return 0;
}

static int take_stored(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, JSON, RENDERED);
    struct json json = json_to_buffer(&renderer->body, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "path", buffer_text(&renderer->event.payload.tail));
    json_integer(&json, "bytes", (int64_t)renderer->event.header.number);
    json_object_end(&json);
    json_finish(&json);
    return 0;
}

static int take_description(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, JSON, RENDERED);
    renderer->json = json_to_buffer(&renderer->body, JSON_COMPACT);
    return render_next_description(renderer);
}

static int take_list(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, JSON, RENDERING_LIST);
    renderer->json = json_to_buffer(&renderer->body, JSON_COMPACT);
    json_object(&renderer->json, NULL);
    json_list(&renderer->json, description_list_name(renderer->event.header.kind));
    return 0;
}

static int step_list(struct renderer *renderer)
{
    if (renderer->rest.length)
        return render_next_description(renderer);
    json_list_end(&renderer->json);
    json_object_end(&renderer->json);
    buffer_add(&renderer->body, "\n");
    renderer->state = RENDERED;
    return 0;
}

static int take_metrics(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", RENDERING_BYTES);
    renderer->length = renderer->rest.length;
    return 0;
}

static int step_bytes(struct renderer *renderer)
{
    struct bytes piece = bytes_take(&renderer->rest);
    buffer_append(&renderer->body, piece.data, piece.length);
    if (renderer->rest.length == 0)
        renderer->state = RENDERED;
    return 0;
}

static int take_data(struct renderer *renderer)
{
    const struct buffer *data = &renderer->event.payload.tail;
    if (renderer->state == AWAITING_ENTRIES)
        return entries_add(&renderer->entries, data, &renderer->body);
    if (data->length > renderer->file_bytes_left)
        return -1;
    buffer_append(&renderer->body, data->data, data->length);
    renderer->file_bytes_left -= data->length;
    if (renderer->file_bytes_left == 0)
        renderer->state = RENDERED;
    return 0;
}

static int take_file(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, "application/octet-stream", AWAITING_DATA);
    renderer->length = renderer->file_bytes_left = renderer->event.header.number;
    return take_data(renderer);
}

static int take_entries(struct renderer *renderer)
{
    const char *content_type = entries_begin(&renderer->entries, renderer->event.header.number, &renderer->body);
    begin_body(renderer, HTTP_OK, content_type, AWAITING_ENTRIES);
    return content_type ? take_data(renderer) : -1;
}

static int take_end_of_entries(struct renderer *renderer)
{
    renderer->state = RENDERED;
    return entries_end(&renderer->entries, NULL, &renderer->body);
}

static void begin_stream(struct renderer *renderer, const char *run_id)
{
    renderer->content_type = NDJSON;
    renderer->is_stream = true;
    struct json json = json_to_buffer(&renderer->body, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "event", "started");
    json_string(&json, "id", run_id);
    json_object_end(&json);
    json_finish(&json);
    buffer_add(&renderer->body, "\n");
}

static int take_started(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, NDJSON, AWAITING_OUTPUT);
    begin_stream(renderer, renderer->event.header.run_id);
    return 0;
}

static void add_output_line(struct renderer *renderer, int stream, struct bytes piece)
{
    if (piece.length == 0)
        return;
    struct json json = json_to_buffer(&renderer->body, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "event", "output");
    json_string(&json, "stream", stream ? "stderr" : "stdout");
    json_bytes(&json, "text", piece.data, piece.length);
    if (!utf8_is_valid(piece.data, piece.length))
        json_base64(&json, "base64", piece.data, piece.length);
    if (renderer->state == AWAITING_PROCESS_OUTPUT)
        json_integer(&json, "offset", (int64_t)renderer->offset);
    json_object_end(&json);
    json_finish(&json);
    buffer_add(&renderer->body, "\n");
    renderer->output_rendered[stream] += piece.length;
}

static int take_following(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, NDJSON, AWAITING_PROCESS_OUTPUT);
    begin_stream(renderer, renderer->event.header.run_id);
    renderer->offset = renderer->event.header.number;
    return 0;
}

/* For EVENT_DROPPED and EVENT_END. */
static int take_offset(struct renderer *renderer)
{
    const struct event_header *header = &renderer->event.header;
    if (header->number < renderer->offset)
        return -1;
    struct json json = json_to_buffer(&renderer->body, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "event", header->kind == EVENT_END ? "end" : "dropped");
    if (header->kind == EVENT_DROPPED)
        json_integer(&json, "bytes", (int64_t)(header->number - renderer->offset));
    json_integer(&json, "offset", (int64_t)header->number);
    json_object_end(&json);
    json_finish(&json);
    buffer_add(&renderer->body, "\n");
    renderer->offset = header->number;
    if (header->kind == EVENT_END)
        renderer->state = RENDERED;
    return 0;
}

static int take_end(struct renderer *renderer)
{
    if (renderer->state == AWAITING_BATCH_RESULT) {
        renderer->state = RENDERED;
        return 0;
    }
    return renderer->state == AWAITING_ENTRIES ? take_end_of_entries(renderer) : take_offset(renderer);
}

/* A job's event may end inside a character, whose start then waits for the next one. */
static int take_output(struct renderer *renderer)
{
    int stream = renderer->event.header.kind == EVENT_STDERR;
    struct buffer *text = &renderer->partial_characters[stream];
    if (renderer->state == AWAITING_PROCESS_OUTPUT) {
        const struct buffer *piece = &renderer->event.payload.tail;
        renderer->offset = renderer->event.header.number;
        add_output_line(renderer, stream, (struct bytes){.data = piece->data, .length = piece->length});
        return 0;
    }
    buffer_append(text, renderer->event.payload.tail.data, renderer->event.payload.tail.length);
    size_t whole = utf8_whole_characters(buffer_text(text), text->length);
    add_output_line(renderer, stream, (struct bytes){.data = text->data, .length = whole});
    buffer_drop_front(text, whole);
    return 0;
}

/* The worker sends no more output once the job has ended, so a stream's last lines are made from the result. */
static int step_output(struct renderer *renderer)
{
    renderer->state = RENDERING_RESULT;
    for (int stream = 0; stream < 2; stream++) {
        struct bytes all = renderer->reader.streams[stream];
        uint64_t done = renderer->output_rendered[stream];
        if (done > all.length)
            return -1;
        struct bytes rest = spool_part(all.spool, all.offset + done, all.length - done);
        add_output_line(renderer, stream, bytes_take_text(&rest, false));
        if (rest.length)
            renderer->state = RENDERING_OUTPUT;
    }
    return 0;
}

static int open_result(struct renderer *renderer)
{
    struct result_reader *reader = &renderer->reader;
    if (result_reader_open(reader, &renderer->event, renderer->rest) < 0)
        return -1;
    renderer->writer = result_reader_writer(reader, &renderer->event, &renderer->json);
    return 0;
}

static int take_result(struct renderer *renderer)
{
    if (open_result(renderer) < 0)
        return -1;
    renderer->json = json_to_buffer(&renderer->body, JSON_COMPACT);
    if (renderer->state == AWAITING_FIRST)
        begin_body(renderer, status_label(result_failure(&renderer->reader.result)), JSON, RENDERING_RESULT);
    else
        renderer->state = renderer->state == AWAITING_OUTPUT ? RENDERING_OUTPUT : RENDERING_RESULT;
    return 0;
}

static int take_process(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, JSON, RENDERING_RESULT);
    renderer->json = json_to_buffer(&renderer->body, JSON_COMPACT);
    if (render_open_process(renderer) < 0)
        return -1;
    if (renderer->rest.length) {
        /* The key of the result that is written next. */
        json_string(&renderer->json, NULL, "result");
        return open_result(renderer);
    }
    json_null(&renderer->json, "result");
    json_object_end(&renderer->json);
    buffer_add(&renderer->body, "\n");
    renderer->state = RENDERED;
    return 0;
}

static int take_batch(struct renderer *renderer)
{
    begin_body(renderer, HTTP_OK, NDJSON, AWAITING_BATCH_RESULT);
    renderer->is_stream = true;
    return 0;
}

static int take_batch_result(struct renderer *renderer)
{
    if (renderer->json.generator)
        json_finish(&renderer->json);
    result_reader_close(&renderer->reader);
    if (result_reader_open_in_batch(&renderer->reader, &renderer->event) < 0)
        return -1;
    renderer->json = json_to_buffer(&renderer->body, JSON_COMPACT);
    renderer->writer = result_reader_writer(&renderer->reader, &renderer->event, &renderer->json);
    renderer->state = RENDERING_RESULT;
    return 0;
}

static int step_result(struct renderer *renderer)
{
    if (!result_writer_step(&renderer->writer)) {
        if (renderer->event.header.kind == EVENT_PROCESS)
            json_object_end(&renderer->json);
        buffer_add(&renderer->body, "\n");
        renderer->state = renderer->event.header.kind == EVENT_BATCH_RESULT ? AWAITING_BATCH_RESULT : RENDERED;
    }
    return renderer->reader.is_malformed ? -1 : 0;
}

/* A retry's stream has no output lines. */
static int take_kept_result(struct renderer *renderer)
{
    if (take_result(renderer) < 0)
        return -1;
    if (renderer->wants_stream && renderer->status == HTTP_OK)
        begin_stream(renderer, renderer->reader.result.id);
    return 0;
}

static int take_kept_json(struct renderer *renderer)
{
    const struct event_header *header = &renderer->event.header;
    if (header->number < HTTP_OK || header->number > HTTP_STATUS_MAX)
        return -1;
    begin_body(renderer, (unsigned)header->number, JSON, RENDERING_BYTES);
    if (renderer->wants_stream && renderer->status == HTTP_OK)
        begin_stream(renderer, header->run_id);
    return 0;
}

#define IN(state) (1U << (state))

/* An event that is not listed is never part of a reply. */
static const struct {
    int (*take)(struct renderer *renderer);
    unsigned allowed_states;
    bool may_be_in_file;
} event_rules[EVENT_KIND_COUNT] = {
    [EVENT_STARTED] = {take_started, IN(AWAITING_FIRST)},
    [EVENT_STDOUT] = {take_output, IN(AWAITING_OUTPUT) | IN(AWAITING_PROCESS_OUTPUT)},
    [EVENT_STDERR] = {take_output, IN(AWAITING_OUTPUT) | IN(AWAITING_PROCESS_OUTPUT)},
    [EVENT_RESULT] = {take_result, IN(AWAITING_FIRST) | IN(AWAITING_OUTPUT) | IN(AWAITING_PROCESS_OUTPUT),
                      .may_be_in_file = true},
    [EVENT_KEPT_RESULT] = {take_kept_result, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_KEPT_JSON] = {take_kept_json, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_FILE] = {take_file, IN(AWAITING_FIRST)},
    [EVENT_DATA] = {take_data, IN(AWAITING_DATA) | IN(AWAITING_ENTRIES)},
    [EVENT_ERROR] = {take_error, IN(AWAITING_FIRST) | IN(AWAITING_ENTRIES)},
    [EVENT_ENTRIES] = {take_entries, IN(AWAITING_FIRST)},
    [EVENT_END] = {take_end, IN(AWAITING_ENTRIES) | IN(AWAITING_BATCH_RESULT) | IN(AWAITING_PROCESS_OUTPUT)},
    [EVENT_DONE] = {take_done, IN(AWAITING_FIRST)},
    [EVENT_STORED] = {take_stored, IN(AWAITING_FIRST)},
    [EVENT_ROLE] = {take_description, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_SESSION] = {take_description, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_SESSIONS] = {take_list, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_SNAPSHOT] = {take_description, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_SNAPSHOTS] = {take_list, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_PROCESS] = {take_process, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_PROCESSES] = {take_list, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_RUNS] = {take_list, IN(AWAITING_FIRST), .may_be_in_file = true},
    [EVENT_FOLLOWING] = {take_following, IN(AWAITING_FIRST)},
    [EVENT_DROPPED] = {take_offset, IN(AWAITING_PROCESS_OUTPUT)},
    [EVENT_BATCH] = {take_batch, IN(AWAITING_FIRST)},
    [EVENT_BATCH_RESULT] = {take_batch_result, IN(AWAITING_BATCH_RESULT), .may_be_in_file = true},
    [EVENT_METRICS] = {take_metrics, IN(AWAITING_FIRST), .may_be_in_file = true},
};

static int (*const steps[RENDERER_STATE_COUNT])(struct renderer *renderer) = {
    [RENDERING_OUTPUT] = step_output,
    [RENDERING_RESULT] = step_result,
    [RENDERING_LIST] = step_list,
    [RENDERING_BYTES] = step_bytes,
};

bool renderer_needs_event(const struct renderer *renderer)
{
    return renderer->state < RENDERING_OUTPUT;
}

int renderer_take_event(struct renderer *renderer)
{
    const struct event_header *header = &renderer->event.header;
    if (!(event_rules[header->kind].allowed_states & IN(renderer->state)) ||
        (header->payload_is_in_file && !event_rules[header->kind].may_be_in_file))
        return -1;
    renderer->rest = spool_whole(&renderer->event.payload);
    return event_rules[header->kind].take(renderer);
}

int renderer_step(struct renderer *renderer)
{
    return steps[renderer->state](renderer);
}

void renderer_free(struct renderer *renderer)
{
    if (renderer->json.generator)
        json_finish(&renderer->json);
    result_reader_close(&renderer->reader);
    event_free(&renderer->event);
    entries_free(&renderer->entries);
    buffer_free(&renderer->body);
    buffer_free(&renderer->partial_characters[0]);
    buffer_free(&renderer->partial_characters[1]);
    *renderer = (struct renderer){0};
}
