/* UTF-8, and escaping untrusted bytes so that they are safe to print. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);

/*
 * Reads one character and returns how many bytes it took, at least one. `*character` is -1 for a malformed sequence:
 * overlong, a surrogate, beyond U+10FFFF or cut short. `length` must not be 0.
 */
size_t utf8_next(const char *bytes, size_t length, int32_t *character);
/* Returns how many bytes from the start are well formed. */
size_t utf8_valid_prefix(const char *bytes, size_t length);
bool utf8_is_valid(const char *bytes, size_t length);
/* Returns the length without any incomplete character at the end. */
size_t utf8_whole_characters(const char *bytes, size_t length);
/* Appends the bytes with U+FFFD for each malformed sequence. */
void utf8_repair(struct buffer *out, const char *bytes, size_t length);

unsigned text_line_at(const char *text, size_t offset);

/* Copies as much as fits, with control characters and malformed bytes written as escapes. */
void text_make_printable(char *out, size_t size, const char *text);
/* Like text_make_printable, for use as an argument. The copy lasts until the end of the enclosing block. */
#define PRINTABLE(text) text_printable((char[1024]){0}, 1024, (text))
const char *text_printable(char *out, size_t size, const char *text);
