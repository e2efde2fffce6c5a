#include "server/protocol/request_reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/encoding.h"
#include "runtime/base/json.h"
#include "runtime/base/text.h"
#include "runtime/policy/request.h"

enum {
    /* These two bound the memory of the parsed request. The largest list of files and arguments stays within them. */
    REST_BYTES_MAX = 8 << 20,
    VALUES_MAX = 250000,
    PIECE_BYTES = 48 << 10,
    KEY_BYTES_MAX = 128,
    MARK_BYTES = 2,
    ESCAPE_BYTES = 6,
};

static const struct node *parse_string(struct arena *arena, const char *text, size_t length)
{
    AUTO_BUFFER struct buffer copy = {0};
    const struct node *node;
    struct error ignored;
    buffer_append(&copy, text, length);
    return json_parse(arena, &copy, &node, &ignored) == 0 && node->kind == NODE_STRING ? node : NULL;
}

/* Returns the depth of the members of the request that is being read, which in a batch may be its setup or a job. */
static size_t request_depth(const struct request_reader *reader)
{
    if (reader->place == IN_JOB)
        return 3;
    return reader->member == MEMBER_SETUP && reader->depth > 1 ? 2 : 1;
}

static enum content_coding coding_after_key(struct request_reader *reader)
{
    CLEANUP(arena_free) struct arena arena = {0};
    size_t length = reader->string_end - reader->string_start;
    bool at_top = reader->depth == request_depth(reader);
    if (!at_top && !(reader->depth == request_depth(reader) + 2 && reader->in_files))
        return CODING_NONE;
    const struct node *node =
        length <= KEY_BYTES_MAX ? parse_string(&arena, reader->rest.data + reader->string_start, length) : NULL;
    const char *key = node ? node->text : "";
    if (reader->is_batch && reader->depth == 1) {
        reader->member = strcmp(key, "setup") == 0 ? MEMBER_SETUP : MEMBER_OTHER;
        reader->member = strcmp(key, "jobs") == 0 ? MEMBER_JOBS : reader->member;
    }
    if (at_top)
        reader->in_files = strcmp(key, "files") == 0;
    if (strcmp(key, at_top ? "stdin_base64" : "base64") == 0)
        return CODING_BASE64;
    bool is_text = at_top ? strcmp(key, "code") == 0 || strcmp(key, "stdin") == 0 : strcmp(key, "text") == 0;
    return is_text ? CODING_TEXT : CODING_NONE;
}

static void decode_base64(struct request_reader *reader, const struct node *text)
{
    struct buffer *out = &reader->contents.tail;
    size_t length = 0;
    uint8_t *room = (uint8_t *)buffer_reserve(out, BASE64_DECODE_LENGTH(text->length));
    reader->is_bad_base64 |= !base64_decode_update(&reader->base64, &length, room, text->length, text->text);
    buffer_commit(out, reader->is_bad_base64 ? 0 : length);
}

static void store_piece(struct request_reader *reader)
{
    CLEANUP(arena_free) struct arena arena = {0};
    buffer_add(&reader->piece, "\"");
    const struct node *text = parse_string(&arena, reader->piece.data, reader->piece.length);
    if (!text) {
        buffer_append(&reader->rest, reader->piece.data, reader->piece.length);
        reader->is_malformed = true;
    } else if (reader->coding == CODING_TEXT) {
        buffer_append(&reader->contents.tail, text->text, text->length);
    } else if (!reader->is_bad_base64) {
        decode_base64(reader, text);
    }
    buffer_truncate(&reader->piece, 1);
}

static bool ends_with_high_surrogate(const struct buffer *piece)
{
    const char *escape = piece->data + piece->length - ESCAPE_BYTES;
    return escape[0] == '\\' && escape[1] == 'u' && (escape[2] | 0x20) == 'd' && strchr("89abAB", escape[3]);
}

/* A piece must not end inside an escape, a surrogate pair or a character. If it still would at twice its size, the
 * text is malformed, and it is cut anyway. */
static bool may_cut_before(const struct request_reader *reader, char next)
{
    return reader->piece.length >= 2 * (size_t)PIECE_BYTES ||
           (reader->escape_left == 0 && (next & 0xC0) != 0x80 && !ends_with_high_surrogate(&reader->piece));
}

static void end_contents(struct request_reader *reader)
{
    store_piece(reader);
    /* Six bits left over mean one base64 character too many. Two or four mean only that the padding is missing. */
    bool is_valid = !reader->is_bad_base64 && reader->base64.bits != 6;
    if (!reader->is_malformed)
        request_write_reference(&reader->rest, is_valid, reader->contents_start,
                                spool_length(&reader->contents) - reader->contents_start);
}

/* Takes at least one byte, and returns how many. */
static size_t take_in_string(struct request_reader *reader, const char *bytes, size_t length)
{
    bool is_contents = reader->coding != CODING_NONE;
    struct buffer *out = is_contents ? &reader->piece : &reader->rest;
    if (is_contents && out->length >= PIECE_BYTES && may_cut_before(reader, bytes[0]))
        store_piece(reader);
    size_t room = out->length < PIECE_BYTES ? PIECE_BYTES - out->length : 1, taken = 0;
    for (room = is_contents && room < length ? room : length; taken < room; taken++) {
        char byte = bytes[taken];
        if (reader->escape_left < 0)
            reader->escape_left = byte == 'u' ? 4 : 0;
        else if (byte == '"')
            break;
        else if (reader->escape_left > 0)
            reader->escape_left--;
        else if (byte == '\\')
            reader->escape_left = -1;
    }
    buffer_append(out, bytes, taken);
    if (taken == room || reader->is_malformed)
        return room;
    if (is_contents)
        end_contents(reader);
    else
        buffer_add(out, "\"");
    reader->string_end = reader->rest.length;
    reader->in_string = false;
    reader->coding = CODING_NONE;
    return taken + 1;
}

static void begin_string(struct request_reader *reader)
{
    reader->in_string = true;
    reader->escape_left = 0;
    reader->string_start = reader->rest.length;
    buffer_truncate(&reader->piece, 0);
    buffer_add(reader->coding == CODING_NONE ? &reader->rest : &reader->piece, "\"");
    reader->contents_start = spool_length(&reader->contents);
    reader->is_bad_base64 = false;
    base64_decode_init(&reader->base64);
}

static void take_between_strings(struct request_reader *reader, char byte)
{
    if (byte == '"') {
        begin_string(reader);
        return;
    }
    buffer_append(&reader->rest, &byte, 1);
    if (byte == ':')
        reader->coding = coding_after_key(reader);
    else if ((unsigned char)byte > ' ')
        reader->coding = CODING_NONE;
    reader->depth += byte == '{' || byte == '[';
    reader->depth -= byte == '}' || byte == ']';
    reader->values += byte == ',' || byte == '{' || byte == '[';
}

static int fail_in_job(const struct request_reader *reader, struct error *err)
{
    return fail_within(err, "jobs[%" PRIu64 "]", reader->jobs.count);
}

/* The parser has counted only the lines that it was given. This adds `missing` to its count if that is above `after`.
 */
static void correct_line(struct error *err, unsigned after, unsigned missing)
{
    struct error parsers = *err;
    char *rest;
    if (!starts_with(parsers.message, "line "))
        return;
    unsigned long line = strtoul(parsers.message + strlen("line "), &rest, 10);
    if (line > after)
        error_set(err, parsers.code, "line %lu%s", line + missing, rest);
}

static void cut_lines(struct request_reader *reader, unsigned count)
{
    if (count && !reader->last_uncut_line) {
        reader->last_uncut_line = text_line_at(reader->rest.data, reader->rest.length);
        buffer_add(&reader->rest, "\n");
        count--;
    }
    reader->lines_cut += count;
}

static int end_job(struct request_reader *reader, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0};
    const struct node *job;
    buffer_append(&text, reader->rest.data + reader->job_start, reader->rest.length - reader->job_start);
    if (json_parse(&arena, &text, &job, err) < 0) {
        correct_line(err, 0, text_line_at(reader->rest.data, reader->job_start) - 1 + reader->lines_cut);
        return fail_in_job(reader, err);
    }
    job_list_add(&reader->jobs, &reader->contents, job);
    buffer_truncate(&reader->rest, reader->job_start);
    cut_lines(reader, text_line_at(text.data, text.length) - 1);
    reader->string_start = reader->string_end = 0;
    reader->values = reader->values_before_job;
    reader->place = AFTER_JOB;
    return 0;
}

/* The parser never sees what lies between jobs, so that is checked here. */
static int take_between_jobs(struct request_reader *reader, char byte, struct error *err)
{
    bool is_after_job = reader->place == AFTER_JOB;
    cut_lines(reader, byte == '\n');
    if (byte && strchr(" \t\r\n", byte))
        return 0;
    if (byte == ',' && is_after_job) {
        reader->place = BEFORE_JOB;
        return 0;
    }
    if (byte == ']' && reader->place != BEFORE_JOB) {
        reader->place = OUTSIDE_JOBS;
    } else if (byte == '{' && !is_after_job) {
        if (reader->jobs.count == BATCH_JOBS_MAX)
            return fail(err, ERROR_TOO_LARGE, "jobs: there are more than the maximum of %d; split the batch",
                        BATCH_JOBS_MAX);
        reader->place = IN_JOB;
        reader->job_start = reader->rest.length;
        reader->values_before_job = reader->values;
    } else {
        const char *fault = byte == ']' ? "there is a comma after the last job; remove it"
                                        : "a job is a JSON object, such as {\"argv\": [\"true\"]}";
        error_set(err, ERROR_INVALID_REQUEST, "%s", is_after_job ? "a comma is missing before it" : fault);
        return fail_in_job(reader, err);
    }
    take_between_strings(reader, byte);
    return 0;
}

static int take_outside_strings(struct request_reader *reader, char byte, struct error *err)
{
    if (reader->place != OUTSIDE_JOBS && reader->place != IN_JOB)
        return take_between_jobs(reader, byte, err);
    if (reader->has_closed && byte == '{')
        return fail(err, ERROR_INVALID_REQUEST,
                    "a batch is one JSON object, not JSON Lines; make a list of its jobs, as jq -s '{jobs: .}' does");
    take_between_strings(reader, byte);
    reader->has_closed |= reader->is_batch && byte == '}' && reader->depth == 0;
    if (reader->member != MEMBER_JOBS || reader->depth != 2)
        return 0;
    if (reader->place == IN_JOB)
        return end_job(reader, err);
    if (byte == '[')
        reader->place = BEFORE_FIRST_JOB;
    return 0;
}

static int take_utf8(struct request_reader *reader, const char *bytes, size_t length, struct error *err)
{
    for (size_t at = 0; at < length && !reader->is_malformed;) {
        if (reader->in_string)
            at += take_in_string(reader, bytes + at, length - at);
        else if (take_outside_strings(reader, bytes[at++], err) < 0)
            return -1;
    }
    if (reader->values > VALUES_MAX)
        return fail(err, ERROR_TOO_LARGE, "request: it has more than the maximum of %d values", VALUES_MAX);
    if (reader->rest.length > REST_BYTES_MAX)
        return fail(err, ERROR_TOO_LARGE,
                    "request: apart from code, stdin and the files' contents, it is more than the maximum of %d MiB",
                    REST_BYTES_MAX >> 20);
    return 0;
}

static bool is_utf16(const struct request_reader *reader)
{
    const char *mark = buffer_text(&reader->undecoded);
    return starts_with(mark, "\xFF\xFE") || starts_with(mark, "\xFE\xFF");
}

/* An odd byte, or the first half of a surrogate pair, is left undecoded until more arrives or the body ends. */
static int take_utf16(struct request_reader *reader, bool is_end, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct buffer *undecoded = &reader->undecoded;
    size_t whole = is_end ? undecoded->length : undecoded->length & ~(size_t)1;
    size_t high_byte = whole - (undecoded->data[0] == '\xFE' ? 2 : 1);
    if (!is_end && (undecoded->data[high_byte] & 0xFC) == 0xD8)
        whole -= 2;
    buffer_append(&text, undecoded->data, whole);
    memmove(undecoded->data + MARK_BYTES, undecoded->data + whole, undecoded->length - whole);
    buffer_truncate(undecoded, MARK_BYTES + undecoded->length - whole);
    /* A failure leaves the text malformed, and the JSON parser then reports it with its line. */
    text_decode(&text, &(struct error){0});
    return take_utf8(reader, text.data, text.length, err);
}

int request_reader_add(struct request_reader *reader, const char *bytes, size_t length, struct error *err)
{
    struct buffer *undecoded = &reader->undecoded;
    for (; length && undecoded->length < MARK_BYTES; bytes++, length--) {
        buffer_append(undecoded, bytes, 1);
        if (undecoded->length == MARK_BYTES && !is_utf16(reader) &&
            take_utf8(reader, undecoded->data, MARK_BYTES, err) < 0)
            return -1;
    }
    if (!is_utf16(reader))
        return take_utf8(reader, bytes, length, err);
    buffer_append(undecoded, bytes, length);
    return take_utf16(reader, false, err);
}

int request_reader_finish(struct request_reader *reader, struct arena *arena, const struct node **tree,
                          struct error *err)
{
    if (reader->undecoded.length < MARK_BYTES)
        buffer_append(&reader->rest, reader->undecoded.data, reader->undecoded.length);
    else if (is_utf16(reader) && take_utf16(reader, true, err) < 0)
        return -1;
    if (reader->in_string && !reader->is_malformed)
        buffer_append(&reader->rest, reader->piece.data, reader->piece.length);
    int parsed = json_parse(arena, &reader->rest, tree, err);
    buffer_free(&reader->rest);
    if (parsed < 0)
        correct_line(err, reader->last_uncut_line, reader->lines_cut);
    if (parsed == 0 && reader->is_batch && (*tree)->kind != NODE_MAP)
        return fail(err, ERROR_INVALID_REQUEST,
                    "a batch is a JSON object, such as {\"jobs\": [{\"argv\": [\"true\"]}]}");
    if (parsed == 0 && reader->is_batch)
        job_list_note_memory(&reader->jobs, node_get(*tree, "setup"));
    if (parsed < 0 && reader->place == IN_JOB)
        return fail_in_job(reader, err);
    return parsed < 0 ? fail_within(err, "request") : 0;
}

void request_reader_free(struct request_reader *reader)
{
    spool_free(&reader->contents);
    buffer_free(&reader->rest);
    buffer_free(&reader->undecoded);
    buffer_free(&reader->piece);
}
