#include "cmd/runtier/audit_list.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cmd/runtier/audit_filter.h"
#include "cmd/runtier/verbs.h"
#include "runtime/audit/reader.h"
#include "runtime/base/field.h"
#include "runtime/base/text.h"

#define ROW_FORMAT "%-24s  %-24s  %-15s  %-12s  %-12s  %-8s  %-13s  %s\n"

enum form { FORM_TABLE, FORM_RECORDS, FORM_ROWS };

struct listing {
    struct audit_filter filter;
    enum form form;
    struct row_joiner *joiner; /* NULL while records are listed as they are */
    uint64_t seen, to_skip, printed, unreadable;
    struct buffer line;
};

/* This runs several times for each row, and nearly always on plain ASCII. */
static const char *printable(struct arena *arena, const char *text)
{
    const char *at = text;
    while (*at >= ' ' && *at <= '~')
        at++;
    if (!*at)
        return *text ? text : "-";
    size_t size = 4 * strlen(text) + 16;
    return text_printable(arena_alloc(arena, size, 1), size, text);
}

static const char *column(struct arena *arena, struct span value)
{
    return printable(arena, span_text(arena, value));
}

static void add_detail(struct buffer *out, struct arena *arena, const char *name, struct span value)
{
    if (!value.length)
        return;
    buffer_add(out, out->length ? " " : "");
    buffer_add(out, name);
    buffer_add(out, span_text(arena, value));
}

static void add_destinations(struct buffer *out, struct arena *arena, const char *name, struct span list)
{
    size_t count = 0;
    for (struct span entry; members_next(&list, NULL, &entry); count++) {
        const char *host = span_text(arena, members_find(entry, "host"));
        const char *port = span_text(arena, members_find(entry, "port"));
        if (count == 0)
            buffer_format(out, "%s%s", out->length ? " " : "", name);
        buffer_format(out, strchr(host, ':') ? "%s[%s]%s%s" : "%s%s%s%s", count ? "," : "", host, *port ? ":" : "",
                      port);
    }
}

/* What may hold a caller's text comes last and is shown as JSON, so that it cannot pass for other details. */
static void describe(struct buffer *out, struct arena *arena, const struct span *fields)
{
    static const struct {
        const char *name;
        enum row_field field;
    } details[] = {
        {"session=", ROW_SESSION}, {"batch=", ROW_BATCH},         {"jobs=", ROW_JOB_COUNT},
        {"approval=", ROW_ANSWER}, {"namespace=", ROW_NAMESPACE}, {"pod=", ROW_POD},
        {"port=", ROW_PORT},       {"peer=", ROW_PEER},           {"uid=", ROW_UID},
        {"count=", ROW_COUNT},     {"action=", ROW_ACTION},
    };
    for (size_t i = 0; i < COUNT_OF(details); i++)
        if (details[i].field != ROW_SESSION || !span_is_string(fields[ROW_ID], span_text(arena, fields[ROW_SESSION])))
            add_detail(out, arena, details[i].name, fields[details[i].field]);
    add_detail(out, arena, "sudo_user=", members_find(fields[ROW_CALLER], "sudo_user"));
    add_detail(out, arena, "error=", members_find(fields[ROW_ERROR], "code"));
    add_destinations(out, arena, "reached=", members_find(fields[ROW_NETWORK], "allowed"));
    add_destinations(out, arena, "denied=", members_find(fields[ROW_NETWORK], "denied"));
    static const enum row_field quoted[] = {ROW_OWNER, ROW_COMMAND, ROW_PATH, ROW_REASON, ROW_LABELS};
    for (size_t i = 0; i < COUNT_OF(quoted); i++) {
        struct span value = fields[quoted[i]];
        if (value.length)
            buffer_format(out, "%s%s=%.*s", out->length ? " " : "", row_keys[quoted[i]].data, (int)value.length,
                          value.data);
    }
}

static void print_table_row(struct listing *listing, struct arena *arena, const struct span *fields)
{
    struct buffer *line = &listing->line;
    buffer_truncate(line, 0);
    add_detail(line, arena, "", fields[ROW_STATUS]);
    add_detail(line, arena, "", fields[ROW_EXIT_CODE].length ? fields[ROW_EXIT_CODE] : fields[ROW_SIGNAL]);
    const char *outcome = printable(arena, arena_string(arena, buffer_text(line)));
    buffer_truncate(line, 0);
    describe(line, arena, fields);
    struct span name = members_find(fields[ROW_CALLER], "name");
    if (span_is(name, "null"))
        name = members_find(fields[ROW_CALLER], "uid");
    printf(ROW_FORMAT, column(arena, fields[ROW_TIME]), column(arena, fields[ROW_ID]), column(arena, fields[ROW_EVENT]),
           column(arena, name), column(arena, fields[ROW_ROLE]), column(arena, fields[ROW_BACKEND]), outcome,
           printable(arena, buffer_text(line)));
}

/* The text comes straight from the log, which may have been damaged. */
static void print_item(struct listing *listing, const char *text, size_t length)
{
    if (!json_is_valid(text, length)) {
        listing->unreadable++;
        return;
    }
    fputs(listing->printed++ ? ",\n" : "\n", stdout);
    fwrite(text, 1, length, stdout);
}

static void print_records(struct listing *listing, struct span records)
{
    for (const char *at = records.data, *end = at + records.length; at < end;) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        print_item(listing, at, (size_t)((newline ? newline : end) - at));
        at = newline ? newline + 1 : end;
    }
}

static void print_json_row(struct listing *listing, const struct span *fields)
{
    struct buffer *line = &listing->line;
    buffer_truncate(line, 0);
    for (size_t i = 0; i < ROW_FIELD_COUNT; i++) {
        if (!fields[i].length)
            continue;
        buffer_add(line, line->length ? ",\"" : "{\"");
        buffer_add(line, row_keys[i].data);
        buffer_add(line, "\":");
        buffer_append(line, fields[i].data, fields[i].length);
    }
    buffer_add(line, "}");
    print_item(listing, line->data, line->length);
}

static void take_row(void *context, const struct audit_row *row)
{
    struct listing *listing = context;
    CLEANUP(arena_free) struct arena arena = {0};
    if (!audit_filter_passes(&listing->filter, &arena, row) || listing->seen++ < listing->to_skip)
        return;
    if (listing->form == FORM_TABLE)
        print_table_row(listing, &arena, row->fields);
    else if (listing->form == FORM_ROWS)
        print_json_row(listing, row->fields);
    else
        print_records(listing, row->records);
}

static void take_line(void *context, struct buffer *line, bool ended, const struct chain_link *link)
{
    (void)ended;
    struct listing *listing = context;
    if (!link)
        listing->unreadable++;
    else if (listing->joiner)
        listing->unreadable += !row_joiner_add(listing->joiner, line);
    else if (listing->seen++ >= listing->to_skip)
        print_item(listing, line->data, line->length);
}

static int read_log(struct listing *listing, const struct state *state, uint64_t to_skip, struct error *err)
{
    listing->seen = listing->unreadable = 0;
    listing->to_skip = to_skip;
    if (listing->form != FORM_RECORDS || listing->filter.is_set)
        listing->joiner = row_joiner_create(take_row, listing, listing->form == FORM_RECORDS);
    int outcome = audit_read(state, take_line, listing, err);
    if (listing->joiner)
        row_joiner_finish(listing->joiner);
    listing->joiner = NULL;
    return outcome;
}

int audit_list(struct invocation *invocation, const struct state *state)
{
    const struct document flags = {.name = NULL, .code = ERROR_INVALID_REQUEST, .arena = &invocation->arena};
    struct field flag = field_of_text(&flags, "--last", option_value(invocation, OPTION_LAST));
    struct listing listing = {.form = wants_json(invocation) ? FORM_RECORDS : FORM_TABLE};
    uint64_t last = UINT64_MAX;
    struct error err;
    if (option_value(invocation, OPTION_ROWS))
        listing.form = FORM_ROWS;
    /* With --last, a first pass only counts, so that memory does not grow with the number. */
    if (field_unsigned(&flag, UINT32_MAX, &last, &err) < 0 ||
        audit_filter_read(&listing.filter, invocation, &err) < 0 || audit_check_readable(state, &err) < 0 ||
        (field_present(&flag) && read_log(&listing, state, UINT64_MAX, &err) < 0))
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);

    if (listing.form == FORM_TABLE)
        printf(ROW_FORMAT, "TIME", "ID", "EVENT", "CALLER", "ROLE", "BACKEND", "OUTCOME", "DETAILS");
    else
        fputs("[", stdout);
    int outcome = read_log(&listing, state, listing.seen > last ? listing.seen - last : 0, &err);
    if (listing.form != FORM_TABLE)
        fputs(listing.printed ? "\n]\n" : "]\n", stdout);
    buffer_free(&listing.line);
    if (listing.unreadable)
        say("lines that are not records: %" PRIu64 "; see `runtier audit verify`", listing.unreadable);
    if (outcome < 0)
        say("%s", err.message);
    return outcome < 0 ? EXIT_CANNOT_RUN : 0;
}
