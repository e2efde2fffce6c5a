/* Taking in the files that a job made. Every name and size is checked again: the init is inside the sandbox. */
#pragma once

#include "runtime/result/result.h"
#include "runtime/secrets/mask.h"
#include "runtime/wire/frame.h"

struct file_destination {
    int dir;          /* -1 for none */
    const char *name; /* of the directory, for messages */
    bool overwrite;
    bool in_result;
};

struct collector {
    const struct plan *plan;
    const struct file_destination *destination;
    struct result *result;
    uint64_t budget_bytes;

    /* The file that is arriving; its path is NULL between files. */
    struct output_file file;
    uint64_t received;
    struct mask_stream search; /* for a secret, which withholds the file */
    int parent, fd;
    char temporary[64];
    size_t files_seen, skips_seen, directories_seen;

    /* A file that cannot be delivered does not stop the others. */
    size_t undelivered;
    struct error first_undelivered;
};

/* Appends the frames that ask for the files. */
void collector_begin(struct collector *collector, const struct plan *plan, const struct file_destination *destination,
                     const struct mask *mask, struct result *result, struct buffer *out);
/* 1 when the last file is in, 0 if more may come, -1 if the init broke the protocol. */
int collector_take(struct collector *collector, const struct frame *frame);
/* Removes a half-written file. Fails if any file could not be delivered. */
int collector_end(struct collector *collector, struct error *err);
