/* Reading a file or a directory of this machine a piece at a time, as the body of a request. */
#pragma once

#include "runtime/base/tar.h"
#include "runtime/base/tree_walk.h"

struct local_tree {
    const char *path;
    struct stat top;
    struct tree_walk walk;
    /* The file that is being read. */
    int fd;
    struct stat status;
    uint64_t left;

    bool has_begun, has_ended;
    uint64_t bytes, skipped;
};

/* A link at the path itself is followed. Close it whether or not this fails. */
int local_tree_open(struct local_tree *tree, const char *path, struct error *err);
/* Appends the next piece, or nothing at the end: a file's bytes, or a directory as a tar. */
int local_tree_read(void *tree, struct buffer *out, struct error *err);
void local_tree_close(struct local_tree *tree);
