/* Files that verify puts in the host's usual scratch directories, for its probes not to find. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/names.h"

enum { CANARY_PLACES = 4 };

/* Each is locked while it is in use, so that those of a killed verify can be told from a running one's. */
struct canaries {
    struct names paths;
    int locks[CANARY_PLACES];
};

/* Fails only if none can be made. */
int canaries_place(struct canaries *canaries, struct arena *arena, const char *token, struct error *err);
void canaries_remove(struct canaries *canaries);
/* Removes this user's abandoned ones. */
void canaries_sweep(void);
