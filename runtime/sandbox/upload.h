/* Putting one file into a sandbox as it arrives from a caller, as an operation of its supervisor. */
#pragma once

#include "runtime/sandbox/supervisor.h"

struct upload {
    struct operation operation;
    struct supervisor *supervisor;
    uint32_t channel;
    struct buffer unsent;
    bool is_last_written, is_sent;
    int64_t deadline; /* NEVER unless it is waiting for the init */
    /* Once it has finished: ERROR_NONE if the file is there. */
    struct error outcome;
};

/*
 * `type` is FILE_REGULAR or FILE_TREE. A link in the path is followed. What a file replaces stays until it has arrived
 * whole.
 */
void upload_start(struct upload *upload, struct supervisor *supervisor, const char *path, enum file_type type,
                  struct attributes attributes);
/* While this is false, the caller is to be held up. */
bool upload_wants_data(const struct upload *upload);
void upload_write(struct upload *upload, const char *bytes, size_t length, bool is_last);
/* Finishes it at once, and leaves the workspace as it was. */
void upload_cancel(struct upload *upload);
