/*
 * Finding what a caller's path names. The init does this as the job's user, but /proc would still show it its own
 * descriptors and memory. So it reads each link as text rather than have the kernel follow it, and never enters /proc.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/base/memory.h"

struct location {
    int parent;
    const char *name; /* "." for the root */
    const char *path; /* absolute, and free of links but for the last part */
};

enum last_link { LAST_LINK_KEPT, LAST_LINK_FOLLOWED };

/*
 * A relative path starts in the workspace. The last part need not exist, and with a `parents_mode` other than 0,
 * missing directories before it are made. The caller closes `parent`. Sets errno.
 */
int path_locate(struct arena *arena, const char *path, enum last_link last_link, mode_t parents_mode,
                struct location *location);
/*
 * Whether a clean, absolute path must be refused. The power over files that the init has when it acts as a job's root
 * would also reach its own, which that root cannot touch.
 */
bool path_is_protected(const char *path);
/* Whether an entry of a walk that began at `top` is /proc. */
bool path_is_proc(const char *top, const char *beneath);
