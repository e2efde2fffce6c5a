#include "cmd/mcp/words.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/digest.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/result/result.h"

/* END_BYTES is how much is shown of a stream's start, and of its end. */
enum { END_BYTES = 4000, BINARY_END_BYTES = 200, FILE_PART_BYTES = 30000 };

/* Returns the nearest offset at or before `at` that is not inside a UTF-8 character. */
static size_t character_start(const char *bytes, size_t at)
{
    for (int steps = 0; steps < 3 && at > 0 && (bytes[at] & 0xC0) == 0x80; steps++)
        at--;
    return at;
}

static void add_escaped(struct buffer *text, const char *bytes, size_t length)
{
    for (size_t at = 0, taken; at < length; at += taken) {
        int32_t character;
        taken = utf8_next(bytes + at, length - at, &character);
        if (character >= ' ' || character == '\n' || character == '\t' || character == '\r')
            buffer_append(text, bytes + at, taken);
        else
            for (size_t i = 0; i < taken; i++)
                buffer_format(text, "\\x%02x", (unsigned char)bytes[at + i]);
    }
}

/* Adds the first and the last `end` bytes, and ends the line. */
static void add_both_ends(struct buffer *text, const char *bytes, size_t length, size_t end)
{
    size_t head = length > 2 * end ? character_start(bytes, end) : length;
    size_t tail = length > 2 * end ? character_start(bytes, length - end) : length;
    add_escaped(text, bytes, head);
    if (tail > head)
        buffer_format(text, "\n[... %zu bytes left out; print less, or write to a file and read parts ...]\n",
                      tail - head);
    add_escaped(text, bytes + tail, length - tail);
    if (text->data[text->length - 1] != '\n')
        buffer_add(text, "\n");
}

static void add_section(struct buffer *text, const char *name, const char *contents)
{
    if (!*contents)
        return;
    buffer_format(text, "\n%s:\n", name);
    add_both_ends(text, contents, strlen(contents), END_BYTES);
}

static const char *text_of_bundle(const struct node *bundle)
{
    return node_text(bundle, "text/markdown", node_text(bundle, "text/plain", ""));
}

static void add_displays_and_value(struct buffer *text, const struct node *result)
{
    const struct node *displays = node_get(result, "displays");
    AUTO_BUFFER struct buffer displayed = {0};
    for (size_t i = 0; displays && i < displays->count; i++)
        buffer_format(&displayed, "%s\n", text_of_bundle(displays->members[i].value));
    add_section(text, "displayed", buffer_text(&displayed));
    add_section(text, "value", text_of_bundle(node_get(result, "value")));
}

static void add_stream(struct buffer *text, const struct node *result, const char *name)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *exact = node_get(result, arena_format(&arena, "%s_base64", name));
    uint64_t total = node_unsigned(node_get(result, arena_format(&arena, "%s_bytes", name)), 0);
    const char *bytes = node_text(result, name, NULL);
    size_t length = bytes ? node_get(result, name)->length : 0;
    if (exact && exact->text)
        bytes = base64_to_bytes(&arena, exact->text, exact->length, &length);
    if (!bytes || total == 0)
        return;
    bool is_binary = exact || memchr(bytes, '\0', length);
    buffer_format(text, "\n%s", name);
    if (is_binary)
        buffer_format(text, " (%" PRIu64 " bytes of binary data, shown with escapes; write such data to a file)",
                      total);
    buffer_add(text, ":\n");
    size_t end = is_binary && memchr(bytes, '\0', length) ? BINARY_END_BYTES : END_BYTES;
    add_both_ends(text, bytes, length, end);
    if (total > length)
        buffer_format(text, "[... %" PRIu64 " more bytes were beyond the output limit, and are lost]\n",
                      total - length);
}

static void add_verdict(struct buffer *text, const struct node *result)
{
    const struct node *notes = node_get(result, "notes");
    uint64_t exit_code = node_unsigned(node_get(result, "exit_code"), 0);
    if (strcmp(node_text(result, "status", ""), "exited") == 0)
        buffer_format(text, "%s: it exited with code %" PRIu64 ".\n", exit_code ? "Failed" : "Succeeded", exit_code);
    for (size_t i = 0; notes && i < notes->count; i++)
        if (notes->members[i].value->text)
            buffer_format(text, "%s\n", notes->members[i].value->text);
}

bool describe_result(struct buffer *text, const struct node *result)
{
    add_verdict(text, result);
    size_t before_output = text->length;
    add_stream(text, result, "stdout");
    add_stream(text, result, "stderr");
    add_displays_and_value(text, result);
    if (text->length == before_output)
        buffer_add(text, "It printed nothing.\n");
    return strcmp(node_text(result, "exit_code", ""), "0") == 0;
}

/* The events are lines of JSON. The last is the result if the process has ended, and otherwise has the next offset. */
static bool describe_process_output(struct buffer *text, const struct buffer *events)
{
    AUTO_BUFFER struct buffer output = {0};
    for (const char *at = buffer_text(events), *end; (end = strchr(at, '\n')); at = end + 1) {
        CLEANUP(arena_free) struct arena arena = {0};
        AUTO_BUFFER struct buffer line = {0};
        const struct node *event;
        buffer_append(&line, at, (size_t)(end - at));
        if (json_parse(&arena, &line, &event, &(struct error){0}) < 0)
            return false;
        const char *kind = node_text(event, "event", NULL);
        if (!kind)
            add_verdict(text, event);
        else if (strcmp(kind, "end") == 0)
            buffer_format(text, "It is still running. For newer output, read again with offset %s.\n",
                          node_text(event, "offset", "0"));
        else if (strcmp(kind, "dropped") == 0)
            buffer_format(&output, "[... %s earlier bytes are no longer kept]\n", node_text(event, "bytes", ""));
        else if (node_text(event, "text", NULL))
            buffer_append(&output, node_get(event, "text")->text, node_get(event, "text")->length);
    }
    buffer_add(text, output.length ? "\noutput:\n" : "There is no new output.\n");
    add_both_ends(text, buffer_text(&output), output.length, END_BYTES);
    return true;
}

static void add_processes(struct buffer *text, const struct node *list)
{
    for (size_t i = 0; list && i < list->count; i++) {
        const struct node *process = list->members[i].value;
        buffer_format(text, "%s: pid %s, %s\n", node_text(process, "id", ""), node_text(process, "pid", "none"),
                      node_text(process, "status", "running"));
    }
    if (!list || list->count == 0)
        buffer_add(text, "There are no processes.\n");
}

bool describe_process_answer(struct buffer *text, enum tool_operation operation, struct buffer *answer)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *root;
    if (operation == TOOL_READ_PROCESS)
        return describe_process_output(text, answer);
    if (json_parse(&arena, answer, &root, &(struct error){0}) < 0)
        return false;
    if (operation == TOOL_START_PROCESS)
        buffer_format(text, "Started the process with id %s. Use read_process for its output.",
                      node_text(root, "id", ""));
    else if (operation == TOOL_LIST_PROCESSES)
        add_processes(text, node_get(root, "processes"));
    else
        buffer_add(text, operation == TOOL_WRITE_PROCESS ? "Sent." : "Stopped.");
    return true;
}

void describe_error(struct buffer *text, const struct error *err)
{
    enum status status = status_of_error(err->code);
    const char *kind = "the sandbox had an error";
    if (status == STATUS_INVALID)
        kind = "invalid call";
    else if (status == STATUS_DENIED)
        kind = "denied by policy";
    buffer_format(text, "Failed: %s: %s\n", kind, err->message);
}

bool describe_file(struct buffer *text, const struct buffer *contents, uint64_t offset, uint64_t total, bool in_base64)
{
    const char *bytes = buffer_text(contents);
    size_t length = MIN(contents->length, FILE_PART_BYTES), start = 0;
    if (!in_base64 && length < contents->length)
        length = character_start(bytes, length);
    while (!in_base64 && offset && start < MIN(length, 3) && (bytes[start] & 0xC0) == 0x80)
        start++;
    if (!in_base64 && (memchr(bytes, '\0', length) || !utf8_is_valid(bytes + start, length - start))) {
        buffer_format(text,
                      "Failed: the file is %" PRIu64 " bytes of binary data, not UTF-8 text. Examine it with code, or "
                      "set encoding to base64.\n",
                      total);
        return false;
    }
    if (in_base64)
        base64_append(text, bytes, length);
    else
        buffer_append(text, bytes + start, length - start);
    if (length == 0)
        buffer_format(text, "[Nothing to read: the file has %" PRIu64 " bytes.]", total);
    else if (offset + length < total)
        buffer_format(text, "\n[The file has %" PRIu64 " bytes. For more, read again with offset %" PRIu64 ".]", total,
                      offset + length);
    return true;
}
