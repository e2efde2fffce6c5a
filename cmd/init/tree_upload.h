/* Unpacking a tar that arrives as the contents of a FILE_TREE. It is parsed here, so that no process on the host has
 * to. */
#pragma once

#include "cmd/init/init.h"
#include "runtime/base/tree_writer.h"

/* A zeroed one has not begun. */
struct tree_upload {
    struct tar_reader reader;
    struct tree_writer writer;
    char *path;
    /* The first failure, which ends the upload. What came before it stays. */
    bool starts_at_root;
    int cause;
    char *fault;
};

/* Takes the frames of that file. It leaves the init acting as the job's user. */
void tree_upload_take_frame(struct tree_upload *tree, const struct frame *frame);
void tree_upload_free(struct tree_upload *tree);
