/* Turning the entries of an operation on files into a body: JSON for a stat, a list or a watch, and a tar for a tree.
 */
#pragma once

#include "runtime/base/json.h"
#include "runtime/wire/frame.h"

/* Zero it, and call entries_begin. */
struct entries {
    enum file_action action;
    struct frame_reader reader;
    size_t count;
    uint64_t size, left;   /* of the file that is being written into a tar */
    struct attributes top; /* of a tree */
};

/* Returns the body's content type, or NULL if that action has no entries. */
const char *entries_begin(struct entries *entries, uint64_t action, struct buffer *body);
/* These fail if the entries are malformed. */
int entries_add(struct entries *entries, const struct buffer *frames, struct buffer *body);
/* `failure` is NULL if all have come. */
int entries_end(struct entries *entries, const struct error *failure, struct buffer *body);
void entries_free(struct entries *entries);
