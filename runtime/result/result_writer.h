/* A result as JSON. It can be written a bounded piece at a time, for a reader that must not be waited for. */
#pragma once

#include "runtime/result/result.h"
#include "runtime/result/rich_output.h"

void result_write(struct json *json, const struct result *result);

/* In the order of the result's lists. These numbers are stored. */
enum result_entry_kind { ENTRY_FILE = 0, ENTRY_DIRECTORY = 1, ENTRY_SKIPPED = 2, ENTRY_RICH_OUTPUT = 3 };

/* An item of any of a result's three lists, or its rich output, which has only `contents`. */
struct result_entry {
    enum result_entry_kind kind;
    const char *path, *reason, *link;
    uint64_t size;
    struct attributes attributes;
    struct bytes contents;
    bool is_text; /* otherwise the contents are written as base64 */
};

/* Gives the files, then the directories, then the skipped files, then any rich output, and returns false after the
 * last. */
typedef bool result_entry_source(void *context, struct result_entry *entry);

/* The source for a result that has its lists in memory. */
struct result_entries {
    const struct result *result;
    size_t next;
};
bool result_entries_next(void *result_entries, struct result_entry *entry);

/* What a line of a batch has beyond its result. */
struct batch_place {
    int64_t index;                 /* negative for the setup, and for the batch as a whole */
    const char *sandbox, *warning; /* either may be NULL */
};

/* Set the first five members and perhaps `place`, and zero the rest. */
struct result_writer {
    struct json *json;
    const struct result *result; /* its streams' bytes and its lists are not read from here */
    struct bytes streams[2];
    result_entry_source *next_entry;
    void *entries;
    const struct batch_place *place;

    unsigned step;
    enum result_entry_kind list; /* the one that is open */
    bool in_string, in_base64, in_entry, was_utf8;
    struct rich_output_writer rich_output;
    struct bytes rest; /* of the long string that is open */
};

/*
 * Writes the next piece, which stands for at most BYTES_PIECE_MAX of the job's bytes, or for one JSON document that the
 * job displayed. False once all is written.
 */
bool result_writer_step(struct result_writer *writer);
