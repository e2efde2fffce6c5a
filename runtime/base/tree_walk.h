/* Walking a directory tree one entry at a time, in constant memory and without following any symlink. */
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include "runtime/base/buffer.h"

enum { TREE_DEPTH_MAX = 128, TREE_PATH_MAX = 4000 };

/* Opens a directory for reading. A symlink is ENOTDIR. */
int open_directory_nofollow(int dir, const char *name);

/* A zeroed one is finished. */
struct tree_walk {
    /* The present entry. */
    struct buffer path; /* from the top */
    int dir;            /* that holds it */
    const char *name;
    struct stat status;

    struct {
        DIR *listing;
        size_t path_length;
    } levels[TREE_DEPTH_MAX];
    size_t depth;
};

enum walk_step {
    WALK_ENTRY,
    WALK_LEFT, /* the present entry is a directory whose entries have all been visited; it has no status */
    WALK_DONE,
    WALK_FAILED, /* see errno */
};

/* Starts inside the directory `name`, with `prefix` as its path. These set errno. */
int tree_walk_begin(struct tree_walk *walk, int dir, const char *name, const char *prefix);
/* Entries come in no particular order. One that vanishes meanwhile is passed over. */
enum walk_step tree_walk_next(struct tree_walk *walk);
/* Goes into the present entry, a directory. */
int tree_walk_enter(struct tree_walk *walk);
void tree_walk_free(struct tree_walk *walk);
