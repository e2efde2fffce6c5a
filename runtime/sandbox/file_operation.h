/*
 * Reading, listing, watching or changing a session's files, as an operation of its supervisor. It checks what the init
 * sends, withholds secrets, and queues the rest. The init gets more window only once the queue has been taken.
 */
#pragma once

#include "runtime/sandbox/supervisor.h"

struct file_order {
    struct wire_file_request request;
    const char *path, *second_path; /* borrowed; the second is "" unless it renames */
    const struct state *state;      /* where a long file waits until all of it has been searched */
};

struct file_operation {
    struct operation operation;
    struct supervisor *supervisor;
    struct file_order order;
    uint32_t channel;
    int64_t deadline; /* NEVER unless it is waiting for the init */

    /* For FILES_READ the file's bytes, and otherwise ENTRY and FILE_DATA frames. Only the released part may be taken.
     */
    struct spool queue;
    uint64_t taken, released;

    /* The file that is arriving, or that came last. */
    struct arena arena;
    struct file_entry file;
    bool is_in_file, has_had_entry;
    uint64_t left;
    struct mask_stream search;

    uint64_t bytes; /* of all files so far */
    /* Once it has finished: ERROR_NONE if it did its work or was cancelled. */
    struct error outcome;
};

void file_operation_start(struct file_operation *files, struct supervisor *supervisor, const struct file_order *order);
/* The next piece of the queue, in memory until the next call; empty if there is none yet. */
struct bytes file_operation_peek(const struct file_operation *files);
void file_operation_take(struct file_operation *files, size_t length);
/* Finishes it at once. What has been released can still be taken. */
void file_operation_cancel(struct file_operation *files);
void file_operation_free(struct file_operation *files);

/* The code for an errno that the init reports about a file. */
enum error_code file_error_code(int cause);
