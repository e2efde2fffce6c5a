#include "server/protocol/packed_result.h"

#include <string.h>

#include "server/protocol/record.h"

/* A spool holds about SPOOL_IN_MEMORY_MAX in memory, and somewhat more once the disk is full. */
enum { SPOOL_TAIL_MAX = 4 * SPOOL_IN_MEMORY_MAX };

/* Statuses, error codes and connections' verdicts are packed by name, since their numbers change between versions. */
static void pack_connections(struct buffer *out, const struct connection_log_list *list)
{
    record_add_number(out, list->omitted);
    record_add_number(out, list->count);
    for (size_t i = 0; i < list->count; i++) {
        record_add_text(out, list->entries[i].host);
        record_add_number(out, list->entries[i].port);
        record_add_text(out, connection_verdict_name(list->entries[i].verdict));
    }
}

static void unpack_connections(struct record_reader *record, struct connection_log_list *list)
{
    list->omitted = (uint32_t)record_number_up_to(record, UINT32_MAX);
    list->count = (uint32_t)record_number_up_to(record, CONNECTION_LOG_ENTRIES_MAX);
    for (struct connection_log_entry *entry = list->entries; entry < list->entries + list->count; entry++) {
        record_copy_text(record, entry->host, sizeof(entry->host));
        entry->port = (uint16_t)record_number_up_to(record, UINT16_MAX);
        const char *name = record_text(record);
        while (entry->verdict < CONNECTION_END && strcmp(connection_verdict_name(entry->verdict), name) != 0)
            entry->verdict++;
        record->is_malformed |= entry->verdict == CONNECTION_END;
    }
}

static void pack_summary(struct buffer *out, const struct result *result)
{
    record_add_text(out, result->id);
    record_add_text(out, status_name(result->status));
    record_add_number(out, (uint64_t)result->exit_code);
    record_add_number(out, (uint64_t)result->signal);
    record_add_text(out, result->error.code != ERROR_NONE ? error_code_name(result->error.code) : NULL);
    record_add_text(out, result->error.code != ERROR_NONE ? result->error.message : "");
    for (const struct output_stream *stream = result->streams; stream < result->streams + 2; stream++) {
        record_add_number(out, stream->cap.limit);
        record_add_number(out, stream->cap.total);
        record_add_number(out, stream->masked);
    }
    record_add_text(out, result->role);
    record_add_text(out, result->tier);
    record_add_text(out, result->runtime_class);
    record_add_text(out, result->backend);
    record_add_text(out, result->image);
    record_add_text(out, result->image_digest.hex);
    record_add_limits(out, &result->limits);
    record_add_number(out, result->warm);
    record_add_number(out, result->in_session);
    record_add_number(out, result->state_lost);
    record_add_number(out, (uint64_t)result->usage.setup_ns);
    record_add_number(out, (uint64_t)result->usage.wall_ns);
    record_add_number(out, result->usage.cpu_ns);
    record_add_number(out, result->usage.peak_memory_bytes);
    record_add_number(out, result->broker_lost);
    record_add_number(out, result->network != NULL);
    if (result->network) {
        pack_connections(out, &result->network->allowed);
        pack_connections(out, &result->network->denied);
    }
}

static enum status unpack_status(struct record_reader *record)
{
    const char *name = record_text(record);
    record->is_malformed |= strcmp(status_name(status_named(name)), name) != 0;
    return status_named(name);
}

static void unpack_summary(struct record_reader *record, struct result *result)
{
    record_copy_text(record, result->id, sizeof(result->id));
    result->status = unpack_status(record);
    result->exit_code = (int)record_number(record);
    result->signal = (int)record_number_up_to(record, INT32_MAX);
    const char *code = record_optional_text(record);
    result->error.code = code ? error_code_named(code) : ERROR_NONE;
    record_copy_text(record, result->error.message, sizeof(result->error.message));
    for (struct output_stream *stream = result->streams; stream < result->streams + 2; stream++) {
        stream->cap.limit = record_number(record);
        stream->cap.total = record_number(record);
        stream->masked = record_number(record);
    }
    result->role = record_optional_text(record);
    result->tier = record_optional_text(record);
    result->runtime_class = record_optional_text(record);
    result->backend = record_optional_text(record);
    result->image = record_optional_text(record);
    record_copy_text(record, result->image_digest.hex, sizeof(result->image_digest.hex));
    result->limits = record_limits(record);
    result->warm = record_number(record);
    result->in_session = record_number(record);
    result->state_lost = record_number(record);
    result->usage.setup_ns = (int64_t)record_number(record);
    result->usage.wall_ns = (int64_t)record_number(record);
    result->usage.cpu_ns = record_number(record);
    result->usage.peak_memory_bytes = record_number(record);
    result->broker_lost = record_number(record);
    if (record_number(record)) {
        struct connection_log *network = arena_alloc(&result->arena, 1, sizeof(*network));
        unpack_connections(record, &network->allowed);
        unpack_connections(record, &network->denied);
        result->network = network;
    }
}

/* An entry's contents are a part of the result's spool of contents. */
static void pack_entry(struct buffer *out, const struct result_entry *entry)
{
    size_t start = record_begin(out);
    record_add_number(out, entry->kind);
    record_add_text(out, entry->path);
    record_add_text(out, entry->reason);
    record_add_text(out, entry->link);
    record_add_number(out, entry->size);
    record_add_number(out, entry->attributes.has_mode);
    record_add_number(out, entry->attributes.mode);
    record_add_number(out, entry->attributes.has_mtime);
    record_add_number(out, (uint64_t)entry->attributes.mtime_ns);
    record_add_number(out, bytes_are_present(entry->contents));
    record_add_number(out, entry->contents.offset);
    record_add_number(out, entry->contents.length);
    record_add_number(out, entry->is_text);
    record_end(out, start);
}

bool result_reader_next(void *result_reader, struct result_entry *entry)
{
    struct result_reader *reader = result_reader;
    if (reader->is_malformed || reader->entries.length == 0)
        return false;
    arena_free(&reader->entry_arena);
    struct record_reader record = record_open(&reader->entry_arena, &reader->entries);
    entry->kind = (enum result_entry_kind)record_number_up_to(&record, ENTRY_RICH_OUTPUT);
    entry->path = record_text(&record);
    entry->reason = record_optional_text(&record);
    entry->link = record_optional_text(&record);
    entry->size = record_number(&record);
    entry->attributes.has_mode = record_number(&record) != 0;
    entry->attributes.mode = (uint32_t)record_number(&record);
    entry->attributes.has_mtime = record_number(&record) != 0;
    entry->attributes.mtime_ns = (int64_t)record_number(&record);
    bool has_contents = record_number(&record);
    uint64_t offset = record_number_up_to(&record, reader->contents.length);
    uint64_t length = record_number_up_to(&record, reader->contents.length - offset);
    entry->contents = (struct bytes){0};
    if (has_contents)
        entry->contents = spool_part(reader->contents.spool, reader->contents.offset + offset, length);
    entry->is_text = record_number(&record);
    reader->is_malformed = !record_was_sound(&record);
    return !reader->is_malformed;
}

static void pack(const struct result *result, bool leave_files_out, void (*take)(void *, const char *, size_t),
                 void *context)
{
    const struct spool *spools[] = {&result->streams[0].kept, &result->streams[1].kept, &result->contents};
    struct bytes included[RESULT_SPOOL_COUNT];
    AUTO_BUFFER struct buffer record = {0};
    size_t start = record_begin(&record);
    pack_summary(&record, result);
    for (size_t i = 0; i < RESULT_SPOOL_COUNT; i++) {
        uint64_t left_out = leave_files_out ? spools[i]->in_file : 0;
        included[i] = spool_part(spools[i], left_out, spool_length(spools[i]) - left_out);
        record_add_number(&record, left_out);
        record_add_number(&record, included[i].length);
    }
    record_end(&record, start);
    take(context, record.data, record.length);

    for (size_t i = 0; i < RESULT_SPOOL_COUNT; i++) {
        while (included[i].length) {
            struct bytes piece = bytes_take(&included[i]);
            take(context, piece.data, piece.length);
        }
    }
    struct result_entries entries = {.result = result};
    for (struct result_entry entry; result_entries_next(&entries, &entry);) {
        buffer_truncate(&record, 0);
        pack_entry(&record, &entry);
        take(context, record.data, record.length);
    }
}

void result_pack_whole(const struct result *result, void (*take)(void *context, const char *bytes, size_t length),
                       void *context)
{
    pack(result, false, take, context);
}

static void append_to_buffer(void *buffer, const char *bytes, size_t length)
{
    buffer_append(buffer, bytes, length);
}

void result_pack(struct result *result, struct packed_result *packed)
{
    struct spool *spools[] = {&result->streams[0].kept, &result->streams[1].kept, &result->contents};
    for (size_t i = 0; i < RESULT_SPOOL_COUNT; i++) {
        if (spools[i]->in_file == 0)
            continue;
        /* What does not fit on the disk stays in the tail, and goes in the payload. */
        spool_flush(spools[i], &(struct error){0});
        packed->files[packed->file_count++] = spools[i]->file;
        packed->bytes_in_files += spools[i]->in_file;
    }
    pack(result, true, append_to_buffer, &packed->payload);
    if (packed->file_count || packed->payload.length > EVENT_INLINE_MAX)
        packed->bytes_in_files += packed->payload.length;
}

int packed_result_send(int socket, const struct packed_result *packed, int receipt)
{
    int files[EVENT_FILES_MAX];
    memcpy(files, packed->files, sizeof(packed->files));
    files[packed->file_count] = receipt;
    return event_send(socket, &(struct outgoing_event){
                                  .kind = packed->kind,
                                  .number = packed->number,
                                  .payload = {.data = packed->payload.data, .length = packed->payload.length},
                                  .files = files,
                                  .file_count = packed->file_count + (receipt >= 0),
                              });
}

void packed_result_free(struct packed_result *packed)
{
    buffer_free(&packed->payload);
}

/* Makes one spool of an attached file and the bytes that follow it, which are in the payload. */
static int join(struct spool *spool, int *file, uint64_t in_file, struct bytes rest)
{
    if (rest.length > SPOOL_TAIL_MAX || event_open_file(file, in_file, spool) < 0)
        return -1;
    while (rest.length) {
        struct bytes piece = bytes_take(&rest);
        buffer_append(&spool->tail, piece.data, piece.length);
    }
    return 0;
}

int result_reader_open(struct result_reader *reader, struct event *event, struct bytes rest)
{
    *reader = (struct result_reader){0};
    struct bytes *spools[] = {&reader->streams[0], &reader->streams[1], &reader->contents};
    struct record_reader record = record_open(&reader->result.arena, &rest);
    unpack_summary(&record, &reader->result);
    for (size_t i = 0, next_file = 0; i < RESULT_SPOOL_COUNT; i++) {
        uint64_t in_file = record_number(&record), included = record_number_up_to(&record, rest.length);
        *spools[i] = spool_part(rest.spool, rest.offset, included);
        rest = spool_part(rest.spool, rest.offset + included, rest.length - included);
        if (in_file == 0)
            continue;
        if (next_file == event->file_count ||
            join(&reader->attached[i], &event->files[next_file++], in_file, *spools[i]) < 0)
            return -1;
        *spools[i] = spool_whole(&reader->attached[i]);
    }
    reader->entries = rest;
    return record_was_sound(&record) ? 0 : -1;
}

void batch_place_pack(struct buffer *out, const char *sandbox, const char *warning)
{
    size_t start = record_begin(out);
    record_add_text(out, sandbox);
    record_add_text(out, warning);
    record_end(out, start);
}

int result_reader_open_in_batch(struct result_reader *reader, struct event *event)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct bytes rest = spool_whole(&event->payload);
    struct record_reader record = record_open(&arena, &rest);
    const char *sandbox = record_optional_text(&record), *warning = record_optional_text(&record);
    if (result_reader_open(reader, event, rest) < 0 || !record_was_sound(&record))
        return -1;
    struct arena *kept = &reader->result.arena;
    reader->place = (struct batch_place){.index = (int64_t)event->header.number,
                                         .sandbox = sandbox ? arena_string(kept, sandbox) : NULL,
                                         .warning = warning ? arena_string(kept, warning) : NULL};
    return 0;
}

struct result_writer result_reader_writer(struct result_reader *reader, const struct event *event, struct json *json)
{
    return (struct result_writer){
        .json = json,
        .result = &reader->result,
        .streams = {reader->streams[0], reader->streams[1]},
        .next_entry = result_reader_next,
        .entries = reader,
        .place = event->header.kind == EVENT_BATCH_RESULT ? &reader->place : NULL,
    };
}

void result_reader_close(struct result_reader *reader)
{
    for (size_t i = 0; i < RESULT_SPOOL_COUNT; i++)
        spool_free(&reader->attached[i]);
    arena_free(&reader->entry_arena);
    result_free(&reader->result);
}
