/* Writes the files that arrive on a channel, as the job's user. An old file stays until the new one is whole. */
#pragma once

#include "cmd/init/code.h"

struct file_writer {
    struct code *code;               /* where a FILE_CODE goes; NULL if the channel has none */
    const struct account_ids *owner; /* of the files; NULL for the sandbox's account */
    /* The first file that could not be written. It does not stop the others. */
    int cause;
    char *fault;

    /* The file that is arriving. */
    struct arena arena;
    struct wire_file file;
    const char *path, *name;
    const char *made; /* the entry that is being written: `name`, or a temporary name */
    int parent, fd, file_cause;
    struct buffer link_target;
};

struct file_writer file_writer_make(struct code *code);
/* Takes the frames of a file, and ignores any other. It may leave the init acting as the job's user. */
void file_writer_take_frame(struct file_writer *writer, const struct frame *frame);
/* Removes a file that is only partly written. */
void file_writer_free(struct file_writer *writer);
