#include "runtime/base/tar.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"

enum { EXTENSION_BYTES_MAX = 64 << 10, EXTENSIONS_BYTES_MAX = 1 << 20 };
#define OCTAL_MAX INT64_C(077777777777)

struct header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
    char magic[6], version[2], user[32], group[32], major[8], minor[8], prefix[155], unused[12];
};
_Static_assert(sizeof(struct header) == TAR_BLOCK_BYTES, "a header is one block");

static const char zeros[TAR_BLOCK_BYTES];

static uint64_t padding_after(uint64_t size)
{
    return -size % TAR_BLOCK_BYTES;
}

static int64_t checksum_of(struct header header)
{
    int64_t sum = 0;
    memset(header.checksum, ' ', sizeof(header.checksum));
    for (size_t i = 0; i < sizeof(header); i++)
        sum += ((const unsigned char *)&header)[i];
    return sum;
}

static void put_octal(char *field, size_t size, int64_t value)
{
    value = MAX(0, MIN(value, OCTAL_MAX));
    for (size_t at = size - 1; at > 0; at--, value /= 8)
        field[at - 1] = (char)('0' + value % 8);
}

static void append_block(struct buffer *out, char type, const struct tar_entry *entry)
{
    struct header header = {.type = type, .magic = "ustar", .version = {'0', '0'}};
    const char *link = entry->link ? entry->link : "";
    memcpy(header.name, entry->path, strnlen(entry->path, sizeof(header.name)));
    memcpy(header.link, link, strnlen(link, sizeof(header.link)));
    put_octal(header.mode, sizeof(header.mode), entry->attributes.mode & PERMISSION_BITS);
    put_octal(header.uid, sizeof(header.uid), 0);
    put_octal(header.gid, sizeof(header.gid), 0);
    put_octal(header.size, sizeof(header.size), entry->type == TAR_FILE ? (int64_t)MIN(entry->size, OCTAL_MAX) : 0);
    put_octal(header.mtime, sizeof(header.mtime), entry->attributes.mtime_ns / SECOND);
    put_octal(header.checksum, sizeof(header.checksum), checksum_of(header));
    buffer_append(out, &header, sizeof(header));
}

/* A record starts with its own length, the digits of which count too. */
static void add_record(struct buffer *records, const char *key, const char *value)
{
    size_t rest = strlen(key) + strlen(value) + strlen(" =\n"), length = rest;
    while (length != rest + (size_t)snprintf(NULL, 0, "%zu", length))
        length++;
    buffer_format(records, "%zu %s=%s\n", length, key, value);
}

void tar_append_header(struct buffer *out, const struct tar_entry *entry)
{
    static const char types[] = {
        [TAR_FILE] = '0', [TAR_DIRECTORY] = '5', [TAR_SYMLINK] = '2', [TAR_HARD_LINK] = '1', [TAR_SPECIAL] = '6'};
    AUTO_BUFFER struct buffer records = {0};
    int64_t time = entry->attributes.mtime_ns;
    uint64_t distance = time < 0 ? -(uint64_t)time : (uint64_t)time;
    char number[48];
    if (strlen(entry->path) > sizeof(((struct header *)0)->name))
        add_record(&records, "path", entry->path);
    if (entry->link && strlen(entry->link) > sizeof(((struct header *)0)->link))
        add_record(&records, "linkpath", entry->link);
    if (entry->comment)
        add_record(&records, "comment", entry->comment);
    if (entry->type == TAR_FILE && entry->size > OCTAL_MAX) {
        snprintf(number, sizeof(number), "%" PRIu64, entry->size);
        add_record(&records, "size", number);
    }
    if (time % SECOND || time < 0 || time / SECOND > OCTAL_MAX) {
        snprintf(number, sizeof(number), "%s%" PRIu64 ".%09" PRIu64, time < 0 ? "-" : "", distance / SECOND,
                 distance % SECOND);
        add_record(&records, "mtime", number);
    }
    if (records.length) {
        append_block(out, 'x', &(struct tar_entry){.path = "PaxHeader", .size = records.length});
        buffer_append(out, records.data, records.length);
        tar_append_padding(out, records.length);
    }
    append_block(out, types[entry->type], entry);
}

void tar_append_padding(struct buffer *out, uint64_t size)
{
    buffer_append(out, zeros, padding_after(size));
}

void tar_append_end(struct buffer *out)
{
    buffer_append(out, zeros, sizeof(zeros));
    buffer_append(out, zeros, sizeof(zeros));
}

void tar_append_break(struct buffer *out)
{
    append_block(out, 'x', &(struct tar_entry){.path = "PaxHeader", .size = TAR_BLOCK_BYTES});
}

/* Octal, or GNU's two's complement for what that cannot hold. */
static bool read_number(const char *field, size_t size, int64_t *value)
{
    if (field[0] & 0x80) {
        __int128 wide = field[0] & 0x40 ? -1 : 0;
        for (size_t i = 1; i < size; i++)
            wide = wide * 256 + (unsigned char)field[i];
        *value = (int64_t)wide;
        return *value == wide;
    }
    char text[16] = "", *end;
    memcpy(text, field, size);
    *value = strtoll(text, &end, 8);
    return *value >= 0 && (end[strspn(end, " ")] == '\0');
}

static void set_time(struct attributes *attributes, long double seconds)
{
    seconds = seconds > -MTIME_SECONDS_MAX ? MIN(seconds, MTIME_SECONDS_MAX) : -MTIME_SECONDS_MAX;
    attributes->mtime_ns = (int64_t)(seconds * SECOND + (seconds < 0 ? -0.5L : 0.5L));
    attributes->has_mtime = true;
}

static const char *take_record(struct tar_reader *reader, const char *key, const char *value)
{
    struct tar_entry *entry = &reader->entry;
    if (strcmp(key, "path") == 0) {
        entry->path = value;
    } else if (strcmp(key, "linkpath") == 0) {
        entry->link = value;
    } else if (strcmp(key, "comment") == 0) {
        entry->comment = value;
    } else if (strcmp(key, "mtime") == 0) {
        set_time(&entry->attributes, strtold(value, NULL));
    } else if (strcmp(key, "size") == 0) {
        entry->size = strtoull(value, NULL, 10);
        reader->has_size = true;
        return value[strspn(value, "0123456789")] || entry->size > INT64_MAX ? "a size is malformed" : NULL;
    }
    return starts_with(key, "GNU.sparse.") ? "it has a sparse file; make it without --sparse" : NULL;
}

/* Returns a fault, or NULL. */
static const char *take_extension(struct tar_reader *reader)
{
    size_t left = reader->held.length;
    char *text = arena_copy(&reader->arena, buffer_text(&reader->held), left);
    const char *fault = NULL;
    if (reader->extension_type == 'L')
        reader->entry.path = text;
    if (reader->extension_type == 'K')
        reader->entry.link = text;
    while (reader->extension_type == 'x' && left && !fault) {
        char *key;
        size_t length = strtoull(text, &key, 10);
        if (length > left || *key != ' ' || (size_t)(key - text) + 2 > length || text[length - 1] != '\n')
            return "an extended header is malformed";
        text[length - 1] = '\0';
        char *value = ++key;
        strsep(&value, "=");
        fault = value ? take_record(reader, key, value) : "an extended header is malformed";
        text += length;
        left -= length;
    }
    return fault;
}

static enum tar_type type_of(char flag, const char *path)
{
    if (flag == '5' || ((flag == '0' || !flag) && ends_with(path, "/")))
        return TAR_DIRECTORY;
    if (flag == '0' || flag == '7' || !flag)
        return TAR_FILE;
    if (flag == '1' || flag == '2')
        return flag == '1' ? TAR_HARD_LINK : TAR_SYMLINK;
    return TAR_SPECIAL;
}

static const char *take_header(struct tar_reader *reader)
{
    struct tar_entry *entry = &reader->entry;
    struct header header;
    int64_t checksum, size, mode, mtime;
    memcpy(&header, reader->held.data, sizeof(header));
    reader->has_ended = memcmp(&header, zeros, sizeof(header)) == 0;
    if (reader->has_ended)
        return NULL;
    if (!read_number(header.checksum, sizeof(header.checksum), &checksum) || checksum != checksum_of(header) ||
        !read_number(header.size, sizeof(header.size), &size) || size < 0 ||
        !read_number(header.mode, sizeof(header.mode), &mode) ||
        !read_number(header.mtime, sizeof(header.mtime), &mtime))
        return "a header is malformed; if it is compressed, decompress it first";
    if (header.type && strchr("xgLK", header.type)) {
        reader->state = TAR_IN_EXTENSION;
        reader->extension_type = header.type;
        reader->left = (uint64_t)size;
        reader->extension_bytes += reader->left + TAR_BLOCK_BYTES;
        bool is_too_long = size > EXTENSION_BYTES_MAX || reader->extension_bytes > EXTENSIONS_BYTES_MAX;
        return is_too_long ? "an extended header is too long" : NULL;
    }
    if (header.type == 'S')
        return "it has a sparse file; make it without --sparse";
    bool has_prefix = memcmp(header.magic, "ustar", sizeof(header.magic)) == 0 && header.prefix[0];
    if (!entry->path)
        entry->path = arena_format(&reader->arena, "%.155s%s%.100s", has_prefix ? header.prefix : "",
                                   has_prefix ? "/" : "", header.name);
    if (!entry->link)
        entry->link = arena_format(&reader->arena, "%.100s", header.link);
    if (!entry->attributes.has_mtime)
        set_time(&entry->attributes, (long double)mtime);
    entry->attributes.mode = (uint32_t)mode & PERMISSION_BITS;
    entry->attributes.has_mode = true;
    entry->type = type_of(header.type, entry->path);
    if (!reader->has_size)
        entry->size = (uint64_t)size;
    reader->left = entry->size = entry->type == TAR_FILE ? entry->size : 0;
    reader->state = TAR_IN_ENTRY;
    return NULL;
}

static struct bytes take_up_to(struct bytes *input, uint64_t most)
{
    struct bytes taken = {.data = input->data, .length = MIN(input->length, most)};
    if (taken.length)
        *input = (struct bytes){.data = input->data + taken.length, .length = input->length - taken.length};
    return taken;
}

static enum tar_item read_contents(struct tar_reader *reader, struct bytes *input)
{
    if (reader->left == 0) {
        reader->padding = padding_after(reader->entry.size);
        reader->state = TAR_AFTER_ENTRY;
        return TAR_ENTRY_END;
    }
    reader->data = take_up_to(input, reader->left);
    reader->left -= reader->data.length;
    return reader->data.length ? TAR_DATA : TAR_NEEDS_MORE;
}

enum tar_item tar_read(struct tar_reader *reader, struct bytes *input)
{
    if (reader->state == TAR_IN_ENTRY && !reader->fault)
        return read_contents(reader, input);
    if (reader->state == TAR_AFTER_ENTRY) {
        arena_free(&reader->arena);
        *reader = (struct tar_reader){.held = reader->held, .padding = reader->padding};
    }
    while (!reader->fault && !reader->has_ended && reader->state != TAR_IN_ENTRY) {
        size_t wanted = reader->state == TAR_IN_HEADER ? TAR_BLOCK_BYTES : reader->left;
        reader->padding -= take_up_to(input, reader->padding).length;
        struct bytes piece = take_up_to(input, wanted - reader->held.length);
        buffer_append(&reader->held, piece.data, piece.length);
        if (reader->held.length < wanted)
            return TAR_NEEDS_MORE;
        if (reader->state == TAR_IN_HEADER) {
            reader->fault = take_header(reader);
        } else {
            reader->fault = take_extension(reader);
            reader->padding = padding_after(wanted);
            reader->state = TAR_IN_HEADER;
        }
        buffer_truncate(&reader->held, 0);
    }
    if (reader->fault)
        return TAR_MALFORMED;
    return reader->has_ended ? TAR_NEEDS_MORE : TAR_ENTRY;
}

void tar_reader_free(struct tar_reader *reader)
{
    arena_free(&reader->arena);
    buffer_free(&reader->held);
}
