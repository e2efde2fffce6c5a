#include "runtime/base/pasted_text.h"

#include <string.h>

#include "runtime/base/text.h"

size_t non_breaking_space_at(const char *text)
{
    static const char *const spaces[] = {"\u00A0", "\u2007", "\u202F"};
    for (size_t i = 0; i < COUNT_OF(spaces); i++)
        if (starts_with(text, spaces[i]))
            return strlen(spaces[i]);
    return 0;
}

const char *text_line_start(const char *text, unsigned line)
{
    for (unsigned at = 1; at < line && strchr(text, '\n'); at++)
        text = strchr(text, '\n') + 1;
    return text;
}

const char *pasting_fault_on_line(const char *text, unsigned line)
{
    text = text_line_start(text, line);
    text += strspn(text, " \t");
    if (starts_with(text, "```") || starts_with(text, "~~~"))
        return "this is a Markdown code fence; remove the lines that open and close it";
    if (starts_with(text, "//"))
        return "a comment cannot begin with //; remove the line";
    /* One in quotes or in a comment does no harm. */
    bool is_quoted = false;
    for (; *text && *text != '\n' && (is_quoted || *text != '#'); text++) {
        is_quoted ^= *text == '"';
        if (!is_quoted && non_breaking_space_at(text))
            return NON_BREAKING_SPACE_FAULT;
    }
    return NULL;
}
