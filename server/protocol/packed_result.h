/*
 * A job's result as the payload of an event, and as it is kept on disk under a key. A change to this form needs a new
 * KEY_RECORD_VERSION. In order it has:
 *
 *   - one record with the verdict and all else that is small, and the lengths of the three spools;
 *   - the bytes of the spools: stdout, stderr, and the rich output with the files' contents;
 *   - one record for each file, directory and skipped file, and one for any rich output.
 *
 * The part of a spool that is in a file already can be left out, and that file attached to the event instead.
 */
#pragma once

#include "runtime/result/result_writer.h"
#include "server/protocol/events.h"

enum { RESULT_SPOOL_COUNT = 3 };

/* With all of its bytes, a bounded piece at a time. */
void result_pack_whole(const struct result *result, void (*take)(void *context, const char *bytes, size_t length),
                       void *context);

/* A result that is ready to send. It borrows the result's files. Start with its kind, and anything to go before it. */
struct packed_result {
    enum event_kind kind;
    uint64_t number;
    struct buffer payload;
    int files[RESULT_SPOOL_COUNT];
    size_t file_count;
    uint64_t bytes_in_files; /* what the front holds in files until its client has read it; 0 if it needs none */
};

/* The spools that have a file are flushed to it, as far as the disk allows. */
void result_pack(struct result *result, struct packed_result *packed);
/* `receipt` may be -1. It is attached last, so the front closes it along with the files. Sets errno. */
int packed_result_send(int socket, const struct packed_result *packed, int receipt);
void packed_result_free(struct packed_result *packed);

/* In a batch's events, this record comes before the result. The index is the event's number. */
void batch_place_pack(struct buffer *out, const char *sandbox, const char *warning);

/* Reads a result out of an event, which must outlive it. Only one of its entries is in memory at a time. */
struct result_reader {
    struct result result; /* without its streams' bytes and its lists */
    struct bytes streams[2], contents;
    struct spool attached[RESULT_SPOOL_COUNT];
    struct bytes entries; /* those that are still to be read */
    struct arena entry_arena;
    struct batch_place place;
    bool is_malformed;
};

/* `rest` is the part of the event's payload that has it. Fails if it is malformed. Close the reader either way. */
int result_reader_open(struct result_reader *reader, struct event *event, struct bytes rest);
/* The same for an EVENT_BATCH_RESULT. */
int result_reader_open_in_batch(struct result_reader *reader, struct event *event);
/* Returns a writer of its result, which borrows the reader. */
struct result_writer result_reader_writer(struct result_reader *reader, const struct event *event, struct json *json);
/* A result_entry_source. It also returns false at an entry that is malformed, and then sets `is_malformed`. */
bool result_reader_next(void *result_reader, struct result_entry *entry);
void result_reader_close(struct result_reader *reader);
