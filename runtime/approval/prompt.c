#include "runtime/approval/prompt.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/text.h"

#define LINE_START "  | "
#define LINE_CONTINUED "  + "

enum { DATA_SHOWN_MAX = 4096, COLUMNS_MIN = 20 };

struct page {
    struct buffer *out;
    unsigned columns;
    uint64_t unshown_bytes;
};

/* Returns whether the character is invisible, or changes how others are displayed. */
static bool is_invisible(int32_t character)
{
    static const int32_t ranges[][2] = {{0x00, 0x1F},     {0x7F, 0xA0},      {0xAD, 0xAD},     {0x061C, 0x061C},
                                        {0x115F, 0x1160}, {0x180E, 0x180E},  {0x2000, 0x200F}, {0x2028, 0x202F},
                                        {0x205F, 0x206F}, {0x3164, 0x3164},  {0xFE00, 0xFE0F}, {0xFEFF, 0xFEFF},
                                        {0xFFA0, 0xFFA0}, {0xE0000, 0xE0FFF}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (character >= ranges[i][0] && character <= ranges[i][1])
            return true;
    return false;
}

/*
 * Writes the character, escaped if need be, and returns its width. A non-ASCII character is assumed to take two
 * columns.
 */
static unsigned escape_character(char piece[16], const char *bytes, size_t size, int32_t character)
{
    if (character >= 0 && !is_invisible(character)) {
        snprintf(piece, 16, "%.*s", (int)size, bytes);
        return size == 1 ? 1 : 2;
    }
    if (character == '\t')
        return (unsigned)snprintf(piece, 16, "\\t");
    if (character == '\n' || character == '\r')
        return (unsigned)snprintf(piece, 16, "\\%c", character == '\n' ? 'n' : 'r');
    return (unsigned)(character < 0x80 ? snprintf(piece, 16, "\\x%02x", (unsigned char)bytes[0])
                                       : snprintf(piece, 16, "\\u{%x}", (unsigned)character));
}

static void quote_line(const struct page *page, const char *bytes, size_t length)
{
    unsigned column = strlen(LINE_START);
    buffer_add(page->out, LINE_START);
    for (size_t at = 0; at < length;) {
        char piece[16];
        int32_t character;
        size_t size = utf8_next(bytes + at, length - at, &character);
        unsigned width = escape_character(piece, bytes + at, size, character);
        if (column + width >= page->columns) {
            buffer_add(page->out, "\n" LINE_CONTINUED);
            column = strlen(LINE_CONTINUED);
        }
        buffer_add(page->out, piece);
        column += width;
        at += character < 0 ? 1 : size;
    }
    buffer_add(page->out, "\n");
}

static void quote_text(struct page *page, struct bytes text, size_t max)
{
    AUTO_BUFFER struct buffer start = {0};
    size_t length = text.length, shown = text.length = MIN(length, max);
    while (text.length) {
        struct bytes piece = bytes_take(&text);
        buffer_append(&start, piece.data, piece.length);
    }
    const char *bytes = buffer_text(&start);
    for (size_t at = 0; at < shown;) {
        const char *end = memchr(bytes + at, '\n', shown - at);
        size_t line = end ? (size_t)(end - bytes) - at : shown - at;
        quote_line(page, bytes + at, line);
        at += line + 1;
    }
    if (shown < length)
        buffer_format(page->out, "and %zu more bytes\n", length - shown);
    page->unshown_bytes += length - shown;
}

static void quote_list(const struct page *page, const char *title, const struct names *list)
{
    if (list->count)
        buffer_format(page->out, "%s:\n", title);
    for (size_t i = 0; i < list->count; i++)
        quote_line(page, list->items[i], strlen(list->items[i]));
}

static const char *title_of(const struct input_file *file)
{
    if (file->type == FILE_DIRECTORY)
        return "Directory:\n";
    if (file->type == FILE_LINK)
        return "Link:\n";
    return attributes_are_executable(&file->attributes) ? "Executable file:\n" : "File:\n";
}

static void quote_data(struct page *page, const struct plan *plan)
{
    for (size_t i = plan->process.language ? 1 : 0; i < plan->process.file_count; i++) {
        const struct input_file *file = &plan->process.files[i];
        buffer_add(page->out, title_of(file));
        quote_line(page, file->path, strlen(file->path));
        if (file->contents.length) {
            buffer_add(page->out, file->type == FILE_LINK ? "which leads to:\n" : "which holds:\n");
            quote_text(page, file->contents, DATA_SHOWN_MAX);
        }
    }
    if (plan->process.input.length) {
        buffer_add(page->out, "Input:\n");
        quote_text(page, plan->process.input, DATA_SHOWN_MAX);
    }
}

static void quote_job(struct page *page, const struct plan *plan)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct request *request = plan->request;
    struct names variables = {0};
    for (size_t i = 0; i < request->env.count; i++)
        names_add(&arena, &variables,
                  arena_format(&arena, "%s=%s", request->env.items[i].name, request->env.items[i].value));
    quote_data(page, plan);
    if (plan->process.language) {
        buffer_format(page->out, "Code (%s):\n", PRINTABLE(plan->process.language->name));
        quote_text(page, request->code, SIZE_MAX);
    }
    quote_list(page, "Command", &plan->process.argv);
    quote_list(page, "Directory", &(struct names){(const char *[]){plan->process.cwd}, plan->process.cwd != NULL});
    quote_list(page, "Variables", &variables);
    quote_list(page, "Files to return", &request->collect);
}

static void quote_batch(struct page *page, const struct plan *plan, const struct approval_batch *batch)
{
    quote_data(page, plan);
    quote_list(page, "Modules to preload", batch->preloads);
    for (int64_t index = batch->has_setup ? -1 : 0; index < (int64_t)batch->job_count; index++) {
        if (index < 0)
            buffer_add(page->out, "-- Setup\n");
        else
            buffer_format(page->out, "-- Job %" PRId64 "\n", index);
        quote_job(page, batch->plan_job(batch->context, index));
    }
    buffer_format(page->out, "-- For all %" PRIu64 " jobs\n", batch->job_count);
}

void prompt_describe(struct buffer *out, const struct approved_job *job, unsigned columns)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct plan *plan = &job->plan;
    struct page page = {out, MAX(columns, COLUMNS_MIN)};
    struct names network = destinations_as_names(&arena, &plan->sandbox.network);

    buffer_format(out, "\nruntier: a %s of the role %s needs approval.\n", job->batch ? "batch" : "job",
                  plan->sandbox.role->name);
    size_t start = out->length;
    if (job->batch)
        quote_batch(&page, plan, job->batch);
    else
        quote_job(&page, plan);
    quote_list(&page, "Image", &(struct names){(const char *[]){plan->sandbox.image}, 1});
    quote_list(&page, "User",
               &(struct names){(const char *[]){plan_user(plan)}, plan->sandbox.role->user != ROLE_USER_AGENT});
    quote_list(&page, "Network", &network);
    quote_list(&page, "Secrets", &plan->sandbox.secrets);

    /*
     * The summary comes last and gives the number of lines, since a long job can push its own beginning off the screen.
     */
    buffer_format(out, "Above are %u lines. Role %s, tier %s, %zu destinations, %zu secrets, timeout %s.\n",
                  text_line_at(out->data + start, out->length - start) - 1, plan->sandbox.role->name,
                  plan->sandbox.tier->name, network.count, plan->sandbox.secrets.count,
                  LIMIT_TEXT(LIMIT_TIMEOUT, plan->sandbox.limits.value[LIMIT_TIMEOUT]));
    if (page.unshown_bytes)
        buffer_format(out, "%" PRIu64 " bytes of its files and input are not shown.\n", page.unshown_bytes);
    buffer_format(out, "SHA-256 %s\n", job->digest.hex);
}
