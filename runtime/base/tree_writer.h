/*
 * Writing a tar's entries beneath one directory, as they arrive. It follows no symlink and refuses "..", so it writes
 * nothing outside, whatever the entries are. A file that is replaced stays until its successor has arrived whole, and
 * no directory is ever replaced.
 */
#pragma once

#include "runtime/base/tar.h"
#include "runtime/base/tree_walk.h"

struct open_directory {
    int fd;
    size_t path_length;
    struct attributes attributes; /* applied when it is left, since writing in it needs its mode and changes its time */
};

struct tree_writer {
    /*
     * The tree comes from a sandbox, and so cannot open a file to others beyond the umask or the file that it replaces,
     * nor change the mode of a directory that was there.
     */
    bool is_untrusted;
    mode_t umask;
    struct open_directory levels[TREE_DEPTH_MAX];
    size_t depth;
    struct buffer path; /* of the innermost level */

    /* The entry that is arriving. */
    struct arena arena;
    const char *name, *made; /* the second is a temporary name if the first is taken; NULL if nothing is made */
    struct attributes attributes;
    int fd;
};

/* Takes the descriptor, which must not be O_PATH. */
void tree_writer_begin(struct tree_writer *writer, int top, bool is_untrusted);
/* Does what an item from tar_read asks for. These set errno: EXDEV for "..", and ENOTSUP for a device or FIFO. */
int tree_writer_take(struct tree_writer *writer, const struct tar_reader *reader, enum tar_item item);
/* Gives the last directories their modes and times. */
int tree_writer_finish(struct tree_writer *writer);
/* Removes a file that is only partly written. It also takes a zeroed writer. */
void tree_writer_free(struct tree_writer *writer);
/* strerror, but with this module's meanings. */
const char *tree_writer_explain(int cause);
