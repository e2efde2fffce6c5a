/* The audit log's chain. */
#include <fcntl.h>
#include <unistd.h>

#include "runtime/audit/log.h"
#include "runtime/audit/reader.h"
#include "runtime/audit/rows.h"
#include "runtime/base/files.h"
#include "test/unit/support.h"

SUITE(audit);

static struct state state;
static struct audit_log audit;

static void append(const char *note)
{
    AUTO_BUFFER struct buffer body = {0};
    if (!state.path)
        cr_assert(state_open(&state, scratch_directory(), STATE_CREATE, &err) == 0 &&
                  audit_open(&audit, &state, &err) == 0);
    buffer_format(&body, "{\"note\":\"%s\"}", note);
    cr_assert_eq(audit_append(&audit, &body, AUDIT_BUFFERED, &err), 0, "%s", err.message);
}

static char *contents(void)
{
    AUTO_BUFFER struct buffer text = {0};
    cr_assert_eq(read_file(state.fd, AUDIT_LOG_NAME, 1 << 24, &text, &err), 0);
    return arena_copy(&test_arena, text.data, text.length);
}

static void replace_with(const char *text, size_t length)
{
    cr_assert(ftruncate(audit.fd, 0) == 0 && write_all(audit.fd, text, length) == 0);
}

static struct audit_verdict verify(const char *known_hash)
{
    struct audit_verdict verdict;
    cr_assert_eq(audit_verify(&state, known_hash, &verdict, &err), 0, "%s", err.message);
    return verdict;
}

Test(audit, changing_any_byte_is_found_even_after_more_records)
{
    append("one");
    append("two");
    char *whole = contents();
    cr_assert(!verify(NULL).fault && verify(NULL).records == 2);
    for (size_t at = 0, length = strlen(whole); at < length; at++) {
        whole[at] ^= 1;
        replace_with(whole, length);
        whole[at] ^= 1;
        cr_assert(verify(NULL).fault, "byte %zu", at);
        append("three");
        cr_assert(verify(NULL).fault, "byte %zu, after an append", at);
    }
}

Test(audit, removing_or_repeating_a_record_is_found)
{
    append("one");
    const char *one = contents();
    append("two");
    const char *two = contents() + strlen(one);
    append("three");
    const char *three = contents() + strlen(one) + strlen(two);
    struct audit_verdict whole = verify(NULL);
    const char *const *logs =
        KEYS(FORMAT("%s%s", one, three), FORMAT("%s%s", two, three), FORMAT("%s%s%s", one, three, two),
             FORMAT("%s%s%s", one, two, two), FORMAT("%s\n%s", one, two));
    for (; *logs; logs++) {
        replace_with(*logs, strlen(*logs));
        cr_assert(verify(NULL).fault);
    }
    replace_with(one, strlen(one));
    cr_assert(!verify(NULL).fault && verify(whole.head.hex).fault);
}

Test(audit, a_tear_at_any_byte_loses_no_other_record)
{
    append("one");
    size_t first = strlen(contents());
    append("two");
    const char *whole = contents();
    for (size_t length = 1; length < strlen(whole); length++) {
        replace_with(whole, length);
        cr_assert_null(verify(NULL).fault, "length %zu", length);
        append("three");
        /* The record that holds the torn record's hash is itself torn. */
        replace_with(contents(), strlen(contents()) - 30);
        append("four");
        struct audit_verdict verdict = verify(NULL);
        cr_assert_null(verdict.fault, "length %zu: %s", length, verdict.fault);
        cr_assert_eq(verdict.records, 1U + (length >= first - 1) + (length == strlen(whole) - 1));
    }
}

Test(audit, the_chain_goes_on_after_a_long_record)
{
    append(FORMAT("%0200000d", 0));
    append("after");
    cr_assert(!verify(NULL).fault && verify(NULL).records == 2);
}

Test(audit, members_are_found_in_any_part_of_a_record_without_leaving_it)
{
    const char whole[] = "{\"a\":\"\\\\\",\"b\":[{\"c\":\"}\\\",\"},[]], \"c\": -1,\"d\":\"\\u00e9\\\"\"}";
    const struct span record = {whole, strlen(whole)};
    expect_text(span_text(&test_arena, members_find(record, "a")), "\\");
    expect_text(span_text(&test_arena, members_find(record, "c")), "-1");
    expect_text(span_text(&test_arena, members_find(record, "d")), "\u00e9\"");
    for (size_t start = 0; start < record.length; start++) {
        for (size_t length = 1; start + length < record.length; length++) {
            AUTO_FREE char *part = memcpy(xcalloc(length, 1), whole + start, length);
            cr_assert_eq(members_find((struct span){part, length}, "d").length, 0);
        }
    }
}

static void count_unfinished(void *count, const struct audit_row *row)
{
    *(size_t *)count += span_is_string(row->fields[ROW_STATUS], "unfinished");
}

Test(audit, runs_that_never_end_are_listed_without_all_being_held)
{
    enum { RUNS = 2000 };
    size_t given = 0;
    struct row_joiner *joiner = row_joiner_create(count_unfinished, &given, true);
    for (size_t i = 0; i < RUNS; i++) {
        AUTO_BUFFER struct buffer line = {0};
        buffer_format(&line, "{\"event\":\"decision\",\"id\":\"%zu\",\"pad\":\"%020000d\"}", i, 0);
        cr_assert(row_joiner_add(joiner, &line));
    }
    cr_assert_gt(given, RUNS / 2);
    row_joiner_finish(joiner);
    cr_assert_eq(given, RUNS);
}
