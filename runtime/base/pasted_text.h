/* Mistakes that come from pasting JSON or YAML out of a web page or a chat, which parsers describe badly. */
#pragma once

#include <stddef.h>

#define NON_BREAKING_SPACE_FAULT "there is a non-breaking space, which looks like a space but is text; type a plain one"
#define TRAILING_COMMA_FAULT "there is a trailing comma; remove it"

/* Returns the length of the non-breaking space that the text begins with, or 0. */
size_t non_breaking_space_at(const char *text);
/* Describes a Markdown fence, a // comment or a non-breaking space on that line, which counts from 1, or returns NULL.
 */
const char *pasting_fault_on_line(const char *text, unsigned line);
/* Returns where the line starts, or the text's last line if it has fewer. */
const char *text_line_start(const char *text, unsigned line);
