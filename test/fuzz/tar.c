/* A caller's tar, which the init reads, and a server's, which `runtier session cp` reads. */
#include <string.h>
#include <sys/param.h>

#include "runtime/base/tar.h"
#include "test/fuzz/targets.h"

/* Writes what it reads as a tar again. Returns whether the input was whole and sound. */
static bool copy_tar(const char *bytes, size_t length, size_t step, struct buffer *copy)
{
    CLEANUP(tar_reader_free) struct tar_reader reader = {0};
    for (size_t at = 0; at < length; at += MIN(step, length - at)) {
        struct bytes piece = {.data = bytes + at, .length = MIN(step, length - at)};
        for (enum tar_item item; (item = tar_read(&reader, &piece)) != TAR_NEEDS_MORE;) {
            if (item == TAR_MALFORMED)
                return false;
            if (item == TAR_ENTRY)
                tar_append_header(copy, &reader.entry);
            else if (item == TAR_DATA)
                buffer_append(copy, reader.data.data, reader.data.length);
            else
                tar_append_padding(copy, reader.entry.size);
        }
    }
    tar_append_end(copy);
    return reader.has_ended;
}

static bool are_equal(const struct buffer *one, const struct buffer *other)
{
    return one->length == other->length && memcmp(buffer_text(one), buffer_text(other), one->length) == 0;
}

void fuzz_tar(const char *bytes, size_t length)
{
    AUTO_BUFFER struct buffer whole = {0}, in_pieces = {0}, again = {0};
    bool is_sound = copy_tar(bytes, length, SIZE_MAX, &whole);
    CHECK(copy_tar(bytes, length, 7, &in_pieces) == is_sound && are_equal(&whole, &in_pieces));
    CHECK(!is_sound || (copy_tar(whole.data, whole.length, SIZE_MAX, &again) && again.length <= whole.length));
}
