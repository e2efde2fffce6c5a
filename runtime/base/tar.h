/*
 * Reading and writing tar archives a piece at a time, for event loops, which cannot wait inside libarchive's reader.
 * It reads the ustar, GNU and pax formats, and writes pax. It does no input or output itself.
 */
#pragma once

#include "runtime/base/attributes.h"
#include "runtime/base/spool.h"

enum { TAR_BLOCK_BYTES = 512 };

enum tar_type { TAR_FILE, TAR_DIRECTORY, TAR_SYMLINK, TAR_HARD_LINK, TAR_SPECIAL };

struct tar_entry {
    enum tar_type type;
    const char *path;
    const char *link, *comment; /* either may be NULL */
    uint64_t size;              /* of a file */
    struct attributes attributes;
};

/* A file's contents come next, and then its padding. */
void tar_append_header(struct buffer *out, const struct tar_entry *entry);
void tar_append_padding(struct buffer *out, uint64_t size);
void tar_append_end(struct buffer *out);
/* Ends the archive so that every reader finds it cut short. Some take a missing end for the end. */
void tar_append_break(struct buffer *out);

enum tar_item {
    TAR_NEEDS_MORE,
    TAR_ENTRY,     /* `entry` is set, until the next TAR_ENTRY_END */
    TAR_DATA,      /* `data` is the next piece of a file */
    TAR_ENTRY_END, /* of any type of entry */
    TAR_MALFORMED, /* `fault` says how */
};

/* A zeroed one is at the start of an archive. */
struct tar_reader {
    struct tar_entry entry;
    struct bytes data;
    const char *fault;
    bool has_ended; /* it has seen the archive's end, and ignores the rest */

    enum { TAR_IN_HEADER, TAR_IN_EXTENSION, TAR_IN_ENTRY, TAR_AFTER_ENTRY } state;
    struct arena arena;
    struct buffer held;
    uint64_t left, padding, extension_bytes;
    char extension_type;
    bool has_size; /* from an extension, which outranks the header */
};

/* Takes bytes from the front of `input`, which must be in memory, up to the next item. */
enum tar_item tar_read(struct tar_reader *reader, struct bytes *input);
void tar_reader_free(struct tar_reader *reader);
