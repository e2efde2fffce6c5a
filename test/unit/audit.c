/* The audit log's chain. */
#include <fcntl.h>
#include <unistd.h>

#include "runtime/audit/log.h"
#include "runtime/audit/reader.h"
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
