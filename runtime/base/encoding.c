#include "runtime/base/encoding.h"

#include <iconv.h>

#include "runtime/base/text.h"

enum { UTF16_MARK_BYTES = 2 };

/* NULL if the C library lacks its module. */
static iconv_t utf16_converter(bool big_endian)
{
    static iconv_t converters[2];
    if (!converters[big_endian])
        converters[big_endian] = iconv_open("UTF-8", big_endian ? "UTF-16BE" : "UTF-16LE");
    return (intptr_t)converters[big_endian] == -1 ? NULL : converters[big_endian];
}

void encodings_load(void)
{
    utf16_converter(false);
    utf16_converter(true);
}

/* At a lone surrogate or an odd byte the text ends with malformed UTF-8, so that the caller reports that line. */
static int convert_utf16(struct buffer *text, struct error *err)
{
    iconv_t converter = utf16_converter(text->data[0] == '\xFE');
    if (!converter)
        return fail(err, ERROR_INVALID_REQUEST, "this host's C library cannot read UTF-16; save the file as UTF-8");
    struct buffer out = {0};
    size_t left = text->length - UTF16_MARK_BYTES, room = left / 2 * 3;
    char *from = text->data + UTF16_MARK_BYTES, *to = buffer_reserve(&out, room);
    iconv(converter, &from, &left, &to, &room);
    buffer_commit(&out, (size_t)(to - out.data));
    if (left)
        buffer_add(&out, "\xFF");
    buffer_free(text);
    *text = out;
    return 0;
}

int text_decode(struct buffer *text, struct error *err)
{
    const char *start = buffer_text(text);
    if (starts_with(start, "\xEF\xBB\xBF"))
        buffer_drop_front(text, 3);
    else if ((starts_with(start, "\xFF\xFE") || starts_with(start, "\xFE\xFF")) && convert_utf16(text, err) < 0)
        return -1;

    size_t good = utf8_valid_prefix(text->data, text->length);
    if (good < text->length)
        return fail(err, ERROR_INVALID_REQUEST, "line %u is not valid UTF-8; save the file as UTF-8",
                    text_line_at(text->data, good));
    return 0;
}
