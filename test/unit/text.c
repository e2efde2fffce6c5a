/* Text, paths, patterns and the output cap. */
#include "runtime/base/text.h"
#include "runtime/base/encoding.h"
#include "runtime/base/glob.h"
#include "runtime/base/mount_table.h"
#include "runtime/base/path.h"
#include "runtime/wire/output_cap.h"
#include "test/unit/support.h"

SUITE(text);

Test(text, a_fault_in_utf16_is_reported_with_its_line)
{
    static const uint16_t faults[] = {0xD83D, 0xDE00};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        const uint16_t units[] = {0xFEFF, 0x65E5, '\n', faults[i], 'a', '\n'};
        AUTO_BUFFER struct buffer text = {0};
        buffer_append(&text, units, sizeof(units));
        cr_assert_eq(text_decode(&text, &err), -1);
        expect_contains(err.message, "line 2 is not valid UTF-8");
    }
}

Test(text, malformed_utf8_is_recognised)
{
    for (const char *const *good = KEYS("", "plain", "\u00e9\u65e5\U0001F600", "\xF4\x8F\xBF\xBF"); *good; good++)
        cr_assert(utf8_is_valid(*good, strlen(*good)));
    for (const char *const *bad =
             KEYS("\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE6\x97", "\x80");
         *bad; bad++)
        cr_assert_not(utf8_is_valid(*bad, strlen(*bad)));
}

Test(text, messages_cannot_steer_a_terminal)
{
    error_set(&err, ERROR_SYSTEM, "%s", "a\n\033[2J\xFF\xC2\x9B\xE2\x80\xA8 \u00e9");
    expect_text(err.message, "a\\n\\x1b[2J\\xff\\x9b\\u2028 \u00e9");
    error_set(&err, ERROR_SYSTEM, "%s", FORMAT("%*s\u65e5\u65e5", ERROR_MESSAGE_MAX - 3, ""));
    cr_assert(utf8_is_valid(err.message, strlen(err.message)));
}

Test(text, a_near_miss_gets_a_suggestion)
{
    struct names known = names_of(KEYS("memory", "timeout", "cpus"));
    expect_text(SUGGEST("memroy", &known), "did you mean \"memory\"?");
    expect_text(SUGGEST("CPU", &known), "did you mean \"cpus\"?");
    expect_text(SUGGEST("gpu-count", &known), "choose from: memory, timeout, cpus");
}

Test(text, paths_stay_in_the_workspace)
{
    expect_text(path_clean(&test_arena, "./a//b/./c/"), "a/b/c");
    for (const char *const *good = KEYS("a", "..a/b..", "a b/\\c", "..."); *good; good++)
        cr_assert_null(path_workspace_fault(*good), "%s", *good);
    for (const char *const *bad =
             KEYS("", "/a", "..", "a/../b", "a/..", "a//b", "./a", "a/", "\xFF", FORMAT("%0256d", 0));
         *bad; bad++)
        cr_assert_not_null(path_workspace_fault(*bad), "%s", *bad);
    cr_assert(path_is_within("/usr/x", "/usr") && path_is_within("/x", "/") && !path_is_within("/usrx", "/usr"));
}

Test(text, globs_match_as_documented)
{
    enum { SELF = GLOB_MATCHES, BELOW = GLOB_MATCHES_BELOW };
    static const struct {
        const char *pattern, *path;
        unsigned outcome;
    } cases[] = {
        {"*.csv", "a.csv", SELF},
        {"*.csv", "d/a.csv", 0},
        {"*", ".hidden", SELF},
        {"out/*", "out", BELOW},
        {"out/*", "out/a/b", 0},
        {"out/**", "out", BELOW},
        {"out/**", "out/a/b", SELF | BELOW},
        {"**/*.png", "a.png", SELF | BELOW},
        {"**/*.png", "a/b", BELOW},
        {"a/**/z", "a/z", SELF | BELOW},
        {"?.txt", "\u65e5.txt", SELF},
        {"[a-c]1", "b1", SELF},
        {"[!a-c]1", "b1", 0},
        {"[]]", "]", SELF},
        {"a[", "a[", SELF},
        {"\\*", "*", SELF},
        {"\\*", "a", 0},
        {"a*b*c", "abbbcc", SELF},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct names patterns = names_of(KEYS(cases[i].pattern));
        cr_assert_eq(glob_test(&patterns, cases[i].path), cases[i].outcome, "%s on %s", cases[i].pattern,
                     cases[i].path);
    }
    /* A matcher that backtracks would not finish. */
    struct names hard = names_of(KEYS("*0*0*0*0*0*0*0*0*0*0*0*0*0*0*0*0*0*0*0*0*1"));
    cr_assert_eq(glob_test(&hard, FORMAT("%0250d", 0)), 0);
}

Test(text, the_output_cap_keeps_the_longest_whole_prefix_however_the_bytes_arrive)
{
    for (int round = 0; round < 3000; round++) {
        AUTO_BUFFER struct buffer text = {0}, kept = {0};
        struct output_cap cap = {.limit = 1 + random_below(24)};
        size_t expected = 0;
        for (unsigned count = random_below(12); count > 0; count--) {
            buffer_add(&text, PICK("a", "\u00e9", "\u65e5", "\U0001F600", "\xFF"));
            expected = text.length <= cap.limit ? text.length : expected;
        }
        for (size_t at = 0, size; at < text.length; at += size) {
            size = 1 + random_below((unsigned)(text.length - at));
            output_cap_add(&cap, text.data + at, size, &kept);
        }
        output_cap_finish(&cap, &kept);
        cr_assert(kept.length == expected && memcmp(buffer_text(&kept), buffer_text(&text), expected) == 0);
        cr_assert(cap.total == text.length && output_cap_is_cut(&cap) == (expected < text.length));
    }
}

Test(text, mountinfo_is_read_with_its_escapes)
{
    struct mount_table table;
    mount_table_parse(&test_arena,
                      FORMAT("36 35 98:0 /sub /mnt/a\\040b ro,noexec shared:1 master:2 - cgroup none rw,cpuacct\n"),
                      &table);
    cr_assert_eq(table.count, 1);
    expect_text(table.entries[0].point, "/mnt/a b");
    expect_text(table.entries[0].type, "cgroup");
    cr_assert(mount_option_is_set(table.entries[0].super_options, "cpuacct"));
    cr_assert_not(mount_option_is_set(table.entries[0].super_options, "cpu"));
}
