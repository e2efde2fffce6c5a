#include "runtime/result/result_writer.h"

#include "runtime/base/text.h"
#include "runtime/policy/attribute_fields.h"
#include "runtime/result/wording.h"

enum step {
    STEP_VERDICT,
    STEP_STDOUT,
    STEP_STDOUT_BASE64,
    STEP_STDOUT_TOTALS,
    STEP_STDERR,
    STEP_STDERR_BASE64,
    STEP_STDERR_TOTALS,
    STEP_OPEN_LISTS,
    STEP_ENTRIES,
    STEP_RICH_OUTPUT,
    STEP_REST,
    STEP_DONE,
};

static const struct {
    const char *text, *base64, *bytes, *truncated;
} stream_keys[] = {
    {"stdout", "stdout_base64", "stdout_bytes", "stdout_truncated"},
    {"stderr", "stderr_base64", "stderr_bytes", "stderr_truncated"},
};

static const char *const list_keys[] = {
    [ENTRY_FILE] = "files",
    [ENTRY_DIRECTORY] = "directories",
    [ENTRY_SKIPPED] = "skipped_files",
};

static bool is_text(struct bytes contents)
{
    /* In JSON text each NUL takes six bytes, so a large file with NULs, such as a sparse one, is sent as base64. */
    bool is_bulky = contents.length > (1 << 20) && bytes_have_nul(contents);
    return !is_bulky && bytes_are_utf8(contents);
}

bool result_entries_next(void *result_entries, struct result_entry *entry)
{
    struct result_entries *entries = result_entries;
    const struct result *result = entries->result;
    size_t index = entries->next++;
    if (index < result->file_count) {
        const struct output_file *file = &result->files[index];
        *entry = (struct result_entry){.kind = ENTRY_FILE,
                                       .path = file->path,
                                       .size = file->size,
                                       .attributes = file->attributes,
                                       .contents = file->contents,
                                       .is_text = is_text(file->contents)};
        return true;
    }
    index -= result->file_count;
    if (index < result->directory_count) {
        const struct output_directory *directory = &result->directories[index];
        *entry = (struct result_entry){
            .kind = ENTRY_DIRECTORY, .path = directory->path, .attributes = directory->attributes};
        return true;
    }
    index -= result->directory_count;
    if (index >= result->skipped_count) {
        *entry = (struct result_entry){.kind = ENTRY_RICH_OUTPUT, .path = "", .contents = result->rich_output};
        return index == result->skipped_count && result->rich_output.length;
    }
    const struct skipped_file *skipped = &result->skipped[index];
    *entry = (struct result_entry){.kind = ENTRY_SKIPPED,
                                   .path = skipped->path,
                                   .reason = skipped->reason,
                                   .link = skipped->link,
                                   .size = skipped->size,
                                   .attributes = skipped->attributes};
    return true;
}

static void open_string(struct result_writer *writer, const char *key, struct bytes bytes, bool in_base64)
{
    json_long_begin(writer->json, key);
    writer->in_string = writer->was_utf8 = true;
    writer->in_base64 = in_base64;
    writer->rest = bytes;
}

static void continue_string(struct result_writer *writer)
{
    if (writer->rest.length == 0) {
        json_long_end(writer->json);
        writer->in_string = false;
    } else if (writer->in_base64) {
        json_long_add_base64(writer->json, bytes_take(&writer->rest));
    } else {
        struct bytes piece = bytes_take_text(&writer->rest, false);
        writer->was_utf8 = writer->was_utf8 && utf8_is_valid(piece.data, piece.length);
        json_long_add_text(writer->json, piece);
    }
}

static void advance_to_list(struct result_writer *writer, enum result_entry_kind kind)
{
    while (writer->list < kind) {
        json_list_end(writer->json);
        json_list(writer->json, list_keys[++writer->list]);
    }
}

static void open_entry(struct result_writer *writer, const struct result_entry *entry)
{
    struct json *json = writer->json;
    advance_to_list(writer, entry->kind);
    json_object(json, NULL);
    writer->in_entry = true;
    json_string(json, "path", entry->path);
    if (entry->kind == ENTRY_SKIPPED)
        json_string(json, "reason", entry->reason);
    if (entry->link)
        json_string(json, "link", entry->link);
    if (entry->kind == ENTRY_FILE || (entry->kind == ENTRY_SKIPPED && entry->attributes.has_mtime))
        json_integer(json, "bytes", (int64_t)entry->size);
    attributes_write(json, &entry->attributes);
    if (entry->kind == ENTRY_FILE && attributes_are_executable(&entry->attributes))
        json_bool(json, "executable", true);
    if (bytes_are_present(entry->contents))
        open_string(writer, entry->is_text ? "text" : "base64", entry->contents, !entry->is_text);
}

/* False after the last. */
static bool write_next_entry(struct result_writer *writer)
{
    struct result_entry entry;
    if (writer->in_entry)
        json_object_end(writer->json);
    bool has_entry = writer->next_entry(writer->entries, &entry);
    if (has_entry && entry.kind != ENTRY_RICH_OUTPUT) {
        open_entry(writer, &entry);
        return true;
    }
    writer->rich_output.json = writer->json;
    if (has_entry)
        writer->rich_output.rest = entry.contents;
    advance_to_list(writer, ENTRY_SKIPPED);
    json_list_end(writer->json);
    return false;
}

/* False after the last. */
static bool write_next_rich_item(struct result_writer *writer)
{
    struct rich_string string;
    bool has_item = rich_output_step(&writer->rich_output, &string);
    if (string.key)
        open_string(writer, string.key, string.contents, string.is_binary);
    return has_item;
}

static void write_place(struct json *json, const struct batch_place *place)
{
    if (place->index >= 0)
        json_integer(json, "index", place->index);
    else
        json_null(json, "index");
    json_string(json, "sandbox", place->sandbox);
    if (place->warning)
        json_string(json, "warning", place->warning);
}

static void write_rest(struct json *json, const struct result *result)
{
    result_write_placement(json, result);
    json_bool(json, "warm", result->warm);
    if (result->in_session)
        json_bool(json, "state_lost", result->state_lost);
    if (result->limits.value[LIMIT_TIMEOUT])
        limits_write(json, "limits", &result->limits);
    else
        json_null(json, "limits");
    result_write_usage(json, result);
    connection_log_write(json, result->network, result->broker_lost);
    result_write_error(json, &result->error);
    result_write_notes(json, result);
    json_object_end(json);
}

bool result_writer_step(struct result_writer *writer)
{
    struct json *json = writer->json;
    const struct result *result = writer->result;
    int stream = writer->step >= STEP_STDERR;
    if (writer->in_string) {
        continue_string(writer);
        return true;
    }
    switch (writer->step) {
    case STEP_VERDICT:
        json_object(json, NULL);
        if (writer->place)
            write_place(json, writer->place);
        json_string(json, "id", result->id);
        result_write_verdict(json, result);
        break;
    case STEP_STDOUT:
    case STEP_STDERR:
        open_string(writer, stream_keys[stream].text, writer->streams[stream], false);
        break;
    case STEP_STDOUT_BASE64:
    case STEP_STDERR_BASE64:
        if (!writer->was_utf8)
            open_string(writer, stream_keys[stream].base64, writer->streams[stream], true);
        break;
    case STEP_STDOUT_TOTALS:
    case STEP_STDERR_TOTALS:
        json_integer(json, stream_keys[stream].bytes, (int64_t)result->streams[stream].cap.total);
        json_bool(json, stream_keys[stream].truncated, output_cap_is_cut(&result->streams[stream].cap));
        break;
    case STEP_OPEN_LISTS:
        json_integer(json, "masked", (int64_t)(result->streams[0].masked + result->streams[1].masked));
        json_list(json, list_keys[ENTRY_FILE]);
        break;
    case STEP_ENTRIES:
        if (write_next_entry(writer))
            return true;
        break;
    case STEP_RICH_OUTPUT:
        if (write_next_rich_item(writer))
            return true;
        break;
    case STEP_REST:
        write_rest(json, result);
        break;
    default:
        return false;
    }
    return ++writer->step < STEP_DONE;
}

void result_write(struct json *json, const struct result *result)
{
    struct result_entries entries = {.result = result};
    struct result_writer writer = {
        .json = json,
        .result = result,
        .streams = {spool_whole(&result->streams[0].kept), spool_whole(&result->streams[1].kept)},
        .next_entry = result_entries_next,
        .entries = &entries,
    };
    while (result_writer_step(&writer))
        continue;
}
