/*
 * Freezes a mounted volume while it is copied. A process that writes to a frozen file system cannot even be killed, and
 * nothing thaws one by itself. So a second process thaws it if the first is killed, and a mark in the volume's
 * directory tells later ones to if both are.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/base/error.h"

struct freeze {
    int dir;  /* locked, so that there is one freeze at a time */
    int root; /* of the file system */
    int alive;
    pid_t guard;
};

#define FREEZE_NONE ((struct freeze){.dir = -1, .root = -1, .alive = -1})

/* Returns 1 once it is frozen, or 0 if the image is not mounted or is frozen for another copy. */
int freeze_begin(struct freeze *freeze, int dir, int image, struct error *err);
void freeze_end(struct freeze *freeze);
/* Whether the volume in that directory is frozen, or may have been within the last few seconds. */
bool freeze_is_recent(int dir);
/* Thaws the image's file system if whoever froze it has gone. Returns false if it is still frozen. */
bool freeze_recover(int dir, int image);
