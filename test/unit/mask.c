/* Masking secrets in a stream of bytes. */
#include "runtime/secrets/mask.h"

#include "runtime/base/digest.h"
#include "test/unit/support.h"

SUITE(mask);

/* Sends the text through in pieces of random sizes. */
static const char *masked(const char *value, const char *text)
{
    struct mask mask = {0};
    struct mask_stream stream = {&mask};
    AUTO_BUFFER struct buffer out = {0};
    mask_add(&test_arena, &mask, value);
    for (size_t at = 0, piece; text[at]; at += piece) {
        piece = 1 + random_below((unsigned)strnlen(text + at, 7));
        mask_stream_add(&stream, text + at, piece, &out);
    }
    mask_stream_finish(&stream, &out);

    char *whole = FORMAT("%s", text);
    mask_in_place(&mask, whole, strlen(whole));
    expect_text(buffer_text(&out), whole);
    return whole;
}

static void expect_hidden(const char *value, const char *spelling)
{
    const char *out = masked(value, FORMAT("<%s>", spelling));
    cr_assert(out[0] == '<' && strcmp(out + 1 + strspn(out + 1, "*"), ">") == 0, "%s became %s", spelling, out);
}

Test(mask, each_plain_spelling_is_hidden)
{
    for (const char *const *spelling =
             KEYS("a/b c?~>>?\"", "a%2Fb%20c%3F~%3E%3E%3F%22", "a%2fb+c%3f%7e%3e%3e%3f%22", "a/b%20c?~>>?%22",
                  "%61%2F%62%20%63%3F%7E%3E%3E%3F%22", "a\\/b c?~\\u003e\\u003E?\\\"", "612f6220633f7e3e3e3f22",
                  "612F6220633F7E3E3E3F22", "61 2f 62 20 63\n 3f 7e 3e 3e 3f 22", "YS9iIGM/fj4+Py", "YS9iIGM_fj4-Py",
                  "YS9iIGM%2Ffj4%2BPy", "YS9iIG\r\nM/fj4+Py");
         *spelling; spelling++)
        expect_hidden("a/b c?~>>?\"", *spelling);
    expect_hidden("100%25", "100%25");
    expect_hidden("100%25", "100%2525");
    expect_hidden("line\nbreak", "line\\nbreak");
}

Test(mask, base64_is_hidden_wherever_the_value_lies_in_it)
{
    for (int round = 0; round < 500; round++) {
        char value[40] = "";
        for (size_t i = 0, length = 8 + random_below(30); i < length; i++)
            value[i] = (char)(1 + random_below(255));
        unsigned before = random_below(7);
        const char *text = FORMAT("%.*s%s%.*s", (int)before, "user:::", value, (int)random_below(4), "\n\n\n");
        AUTO_BUFFER struct buffer encoded = {0};
        base64_append(&encoded, text, strlen(text));
        const char *out = masked(value, encoded.data);
        for (size_t i = (before * 8 + 5) / 6; i < (before + strlen(value)) * 8 / 6; i++)
            cr_assert_eq(out[i], '*', "%s became %s", encoded.data, out);
    }
}

Test(mask, a_line_break_anywhere_leaves_at_most_four_characters)
{
    const char *encoded = "c2VjcmV0LXZhbHVl";
    for (int at = 1; encoded[at]; at++) {
        const char *out = masked("secret-value", FORMAT("%.*s\n%s", at, encoded, encoded + at));
        cr_assert(strspn(out + 5, "*") == strlen(out + 5), "%s", out);
    }
}

Test(mask, overlaps_are_hidden_and_near_misses_are_not)
{
    expect_text(masked("abab", "ababab aba aabab ab"), "****** aba a**** ab");
    expect_text(masked("secret", "secre secre%7 sec\nret 100% \\"), "secre secre%7 sec\nret 100% \\");
}

Test(mask, only_what_could_begin_a_secret_waits)
{
    struct mask mask = {0};
    struct mask_stream stream = {&mask};
    AUTO_BUFFER struct buffer out = {0};
    mask_add(&test_arena, &mask, "secret");
    /* Its hex starts with 73, and its base64 with c2. */
    for (const char *const *line = KEYS("step 73\n", "abc\n"); *line; line++) {
        mask_stream_add(&stream, *line, strlen(*line), &out);
        expect_text(buffer_text(&out), *line);
        buffer_truncate(&out, 0);
    }
    mask_stream_add(&stream, "a line\nsec", 10, &out);
    expect_text(buffer_text(&out), "a line\n");
    mask_stream_finish(&stream, &out);
    expect_text(buffer_text(&out), "a line\nsec");
}

Test(mask, a_flush_passes_each_byte_on_once_and_the_rest_is_still_hidden)
{
    struct mask mask = {0};
    struct mask_stream stream = {&mask};
    AUTO_BUFFER struct buffer out = {0};
    mask_add(&test_arena, &mask, "secret");
    for (const char *const *piece = KEYS("a s", "ec", "ret, a sec", "ond"); *piece; piece++) {
        mask_stream_add(&stream, *piece, strlen(*piece), &out);
        mask_stream_flush(&stream, &out);
    }
    mask_stream_finish(&stream, &out);
    expect_text(buffer_text(&out), "a sec***, a second");
}
