/*
 * Taking in files from a sandbox or a server, and putting them where they are wanted. Neither is trusted, so every name
 * and size is checked again.
 */
#pragma once

#include "runtime/result/result.h"
#include "runtime/secrets/mask.h"
#include "runtime/wire/frame.h"

/* Whatever this says, the result lists the files. One that holds a secret is listed as skipped. */
struct file_destination {
    int dir;          /* -1 for none */
    const char *name; /* of the directory, for messages */
    bool overwrite;
    bool in_result;
};

struct collection {
    struct names patterns;
    uint64_t budget_bytes;
    struct file_destination destination;
    struct result *result;
};

#define SKIPPED_FOR_SECRET "secret"

struct collector {
    struct collection request;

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

void collector_begin(struct collector *collector, const struct collection *request, const struct mask *mask);
/* Takes a download channel's frames, in an order that the protocol allows. Fails if one is not what was asked for. */
int collector_take(struct collector *collector, const struct frame *frame);
/* Removes a half-written file, if there is one. Call it when no more frames will come. */
void collector_drop_file(struct collector *collector);
/* Fails if any file could not be delivered. */
int collector_check(const struct collector *collector, struct error *err);
