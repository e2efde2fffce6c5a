#include "runtime/policy/attribute_fields.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"

/* Returns -1 unless the text is permission bits in that base. */
static long mode_in_base(const char *text, int base)
{
    char *end;
    unsigned long mode = strtoul(text, &end, base);
    bool is_whole = text[0] >= '0' && text[0] <= '9' && (!*end || (base == 10 && strcmp(end, ".0") == 0));
    return is_whole && mode <= PERMISSION_BITS ? (long)mode : -1;
}

static int read_mode(const struct field *field, struct attributes *attributes, struct error *err)
{
    const char *text = NULL;
    if (field_number_text(field, &text, err) < 0)
        return -1;
    if (!text)
        return 0;
    /* A string is octal, as for chmod, but it may also be a decimal number that some client quoted. */
    long decimal = mode_in_base(text, 10), octal = field_is(field, NODE_NUMBER) ? -1 : mode_in_base(text, 8);
    if (text[0] != '0' && decimal >= 0 && octal >= 0 && decimal != octal)
        return field_fail(field, err, "\"%.40s\" may be octal or decimal; write \"0%lo\" or \"0%lo\"", text,
                          (unsigned long)octal, (unsigned long)decimal);
    if (octal < 0 && (decimal < 0 || (text[0] == '0' && decimal > 0)))
        return field_fail(field, err,
                          "%.40s is not a set of permission bits; give octal digits up to \"0777\" as a string, such "
                          "as \"0644\", or their value as a number, such as 420",
                          text);
    attributes->mode = (uint32_t)(octal >= 0 ? octal : decimal);
    attributes->has_mode = true;
    return 0;
}

static int read_mtime(const struct field *field, struct attributes *attributes, struct error *err)
{
    const char *text = NULL;
    if (field_number_text(field, &text, err) < 0)
        return -1;
    if (!text)
        return 0;
    char *end;
    /* A double has too few digits for nanoseconds since 1970. */
    long double seconds = strtold(text, &end);
    if (end == text || *end || !(seconds >= -MTIME_SECONDS_MAX && seconds <= MTIME_SECONDS_MAX))
        return field_fail(field, err, "expected seconds since 1970, such as 1700000000.5, not \"%.40s\"", text);
    attributes->mtime_ns = (int64_t)(seconds * SECOND + (seconds < 0 ? -0.5L : 0.5L));
    attributes->has_mtime = true;
    return 0;
}

int attributes_read(const struct field *mode, const struct field *mtime, struct attributes *attributes,
                    struct error *err)
{
    return read_mode(mode, attributes, err) < 0 ? -1 : read_mtime(mtime, attributes, err);
}

void attributes_write(struct json *json, const struct attributes *attributes)
{
    if (attributes->has_mode)
        json_integer(json, "mode", attributes->mode & PERMISSION_BITS);
    if (attributes->has_mtime)
        json_decimal(json, "mtime", attributes->mtime_ns, 9);
}
