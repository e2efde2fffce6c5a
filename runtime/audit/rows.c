#include "runtime/audit/rows.h"

#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define SPAN(text) \
    { \
        (text), sizeof(text) - 1 \
    }
#define STRING(text) ((struct span)SPAN("\"" text "\""))
#define ROW_FIELD_KEY(name, key) SPAN(key),

enum { BUCKET_COUNT = 1 << 14, TABLE_BYTES_MAX = 12 << 20 };

const struct span row_keys[ROW_FIELD_COUNT] = {ROW_FIELDS(ROW_FIELD_KEY)};

/* A copy of a row, in one allocation. */
struct held_row {
    TAILQ_ENTRY(held_row) by_age;
    LIST_ENTRY(held_row) in_bucket;
    size_t size;
    struct audit_row row;
    char bytes[];
};

struct table {
    TAILQ_HEAD(, held_row) oldest_first;
    LIST_HEAD(bucket, held_row) buckets[BUCKET_COUNT];
    size_t bytes;
};

struct row_joiner {
    row_visitor *visit;
    void *context;
    bool keeps_records;
    struct table open;
    /* The caller, role and labels of each session, which not all of its records repeat. */
    struct table sessions;
    struct buffer records;
};

static struct bucket *bucket_of(struct table *table, struct span id)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < id.length; i++)
        hash = hash * 31 + (unsigned char)id.data[i];
    return &table->buckets[hash % BUCKET_COUNT];
}

static struct held_row *find(struct table *table, struct span id)
{
    struct held_row *held = id.length ? LIST_FIRST(bucket_of(table, id)) : NULL;
    while (held && (held->row.fields[ROW_ID].length != id.length ||
                    memcmp(held->row.fields[ROW_ID].data, id.data, id.length) != 0))
        held = LIST_NEXT(held, in_bucket);
    return held;
}

static void drop(struct table *table, struct held_row *held)
{
    if (!held)
        return;
    TAILQ_REMOVE(&table->oldest_first, held, by_age);
    /* The static analyser cannot tell this from the macro. */
    assert(TAILQ_FIRST(&table->oldest_first) != held);
    LIST_REMOVE(held, in_bucket);
    table->bytes -= held->size;
    free(held);
}

static struct span copy_span(char **at, struct span span)
{
    struct span copy = {*at, span.length};
    if (span.length)
        *at = mempcpy(*at, span.data, span.length);
    return copy;
}

static void hold(struct table *table, const struct audit_row *row)
{
    size_t size = sizeof(struct held_row) + row->records.length;
    for (size_t i = 0; i < ROW_FIELD_COUNT; i++)
        size += row->fields[i].length;
    struct held_row *held = xrealloc(NULL, size);
    char *at = held->bytes;
    for (size_t i = 0; i < ROW_FIELD_COUNT; i++)
        held->row.fields[i] = copy_span(&at, row->fields[i]);
    held->row.records = copy_span(&at, row->records);
    held->size = size;
    table->bytes += size;
    struct bucket *bucket = bucket_of(table, row->fields[ROW_ID]);
    TAILQ_INSERT_TAIL(&table->oldest_first, held, by_age);
    LIST_INSERT_HEAD(bucket, held, in_bucket);
}

/* A decision's `network` is the list of what the job may reach. A row has only what it did reach, an object. */
static void read_fields(struct audit_row *row, struct span record)
{
    for (struct span key, value; members_next(&record, &key, &value);) {
        for (size_t i = 0; i < ROW_FIELD_COUNT; i++) {
            if (key.length != row_keys[i].length || key.data[0] != row_keys[i].data[0] ||
                memcmp(key.data, row_keys[i].data, key.length) != 0)
                continue;
            if (value.data[0] != 'n' && (i != ROW_NETWORK || value.data[0] == '{'))
                row->fields[i] = value;
            break;
        }
    }
}

static bool is_event(const struct audit_row *row, const char *event)
{
    return span_is_string(row->fields[ROW_EVENT], event);
}

static void fill_in(struct audit_row *row, const struct audit_row *from, enum row_field field)
{
    if (row->fields[field].length == 0)
        row->fields[field] = from->fields[field];
}

static void give_out_oldest(struct row_joiner *joiner)
{
    struct held_row *held = TAILQ_FIRST(&joiner->open.oldest_first);
    held->row.fields[ROW_STATUS] = STRING("unfinished");
    joiner->visit(joiner->context, &held->row);
    drop(&joiner->open, held);
}

/* A record that has a caller has all the labels that there are. */
static void add_single(struct row_joiner *joiner, struct audit_row *row)
{
    struct table *sessions = &joiner->sessions;
    struct held_row *known = find(sessions, row->fields[ROW_ID]);
    bool sets_labels =
        is_event(row, "session_start") || is_event(row, "session_resume") || is_event(row, "session_labels");
    if (known) {
        if (row->fields[ROW_CALLER].length == 0)
            fill_in(row, &known->row, ROW_LABELS);
        fill_in(row, &known->row, ROW_CALLER);
        fill_in(row, &known->row, ROW_ROLE);
        TAILQ_REMOVE(&sessions->oldest_first, known, by_age);
        TAILQ_INSERT_TAIL(&sessions->oldest_first, known, by_age);
    }
    joiner->visit(joiner->context, row);
    if (sets_labels)
        hold(sessions, &(struct audit_row){.fields = {[ROW_ID] = row->fields[ROW_ID],
                                                      [ROW_CALLER] = row->fields[ROW_CALLER],
                                                      [ROW_ROLE] = row->fields[ROW_ROLE],
                                                      [ROW_LABELS] = row->fields[ROW_LABELS]}});
    if (sets_labels || is_event(row, "session_end"))
        drop(sessions, known);
    while (sessions->bytes > TABLE_BYTES_MAX)
        drop(sessions, TAILQ_FIRST(&sessions->oldest_first));
}

static void join(struct row_joiner *joiner, struct audit_row *row, const struct audit_row *earlier)
{
    for (enum row_field field = 0; field < ROW_FIELD_COUNT; field++)
        fill_in(row, earlier, field);
    row->fields[ROW_TIME] = earlier->fields[ROW_TIME];
    if (!joiner->keeps_records)
        return;
    buffer_truncate(&joiner->records, 0);
    buffer_append(&joiner->records, earlier->records.data, earlier->records.length);
    buffer_add(&joiner->records, "\n");
    buffer_append(&joiner->records, row->records.data, row->records.length);
    row->records = (struct span){joiner->records.data, joiner->records.length};
}

static void add_to_run(struct row_joiner *joiner, struct audit_row *row, bool is_last)
{
    struct span *fields = row->fields;
    struct held_row *earlier = find(&joiner->open, fields[ROW_ID]);
    if (is_event(row, "interrupted"))
        fields[ROW_STATUS] = STRING("interrupted");
    if (is_event(row, "batch_end"))
        fields[ROW_STATUS] = fields[ROW_ERROR].length ? STRING("error") : STRING("done");
    fields[ROW_EVENT] = is_event(row, "batch_start") || is_event(row, "batch_end") ? STRING("batch") : STRING("run");
    if (is_last)
        fields[ROW_END] = fields[ROW_TIME];
    if (earlier)
        join(joiner, row, &earlier->row);
    if (is_last)
        joiner->visit(joiner->context, row);
    else
        hold(&joiner->open, row);
    drop(&joiner->open, earlier);
    while (joiner->open.bytes > TABLE_BYTES_MAX)
        give_out_oldest(joiner);
}

/* The engine keeps a container's result, so its decision is all that there is. */
static void add_container(struct row_joiner *joiner, struct audit_row *row)
{
    row->fields[ROW_EVENT] = span_is_string(row->fields[ROW_OCI], "exec") ? STRING("exec") : STRING("container");
    if (row->fields[ROW_STATUS].length == 0)
        row->fields[ROW_STATUS] = STRING("allowed");
    joiner->visit(joiner->context, row);
}

struct row_joiner *row_joiner_create(row_visitor *visit, void *context, bool keeps_records)
{
    struct row_joiner *joiner = xcalloc(1, sizeof(*joiner));
    joiner->visit = visit;
    joiner->context = context;
    joiner->keeps_records = keeps_records;
    TAILQ_INIT(&joiner->open.oldest_first);
    TAILQ_INIT(&joiner->sessions.oldest_first);
    return joiner;
}

bool row_joiner_add(struct row_joiner *joiner, const struct buffer *line)
{
    const struct span record = {line->data, line->length};
    struct audit_row row = {.records = joiner->keeps_records ? record : (struct span){0}};
    read_fields(&row, record);
    if (row.fields[ROW_EVENT].length == 0)
        return false;
    if (row.fields[ROW_OCI].length)
        add_container(joiner, &row);
    else if (is_event(&row, "decision"))
        add_to_run(joiner, &row, span_is_string(row.fields[ROW_DECISION], "refused"));
    else if (is_event(&row, "result") || is_event(&row, "interrupted") || is_event(&row, "batch_end"))
        add_to_run(joiner, &row, true);
    else if (is_event(&row, "approval") || is_event(&row, "batch_start"))
        add_to_run(joiner, &row, false);
    else if (!is_event(&row, "batch_jobs") && !is_event(&row, "rotated"))
        add_single(joiner, &row);
    return true;
}

void row_joiner_finish(struct row_joiner *joiner)
{
    while (!TAILQ_EMPTY(&joiner->open.oldest_first))
        give_out_oldest(joiner);
    while (!TAILQ_EMPTY(&joiner->sessions.oldest_first))
        drop(&joiner->sessions, TAILQ_FIRST(&joiner->sessions.oldest_first));
    buffer_free(&joiner->records);
    free(joiner);
}
