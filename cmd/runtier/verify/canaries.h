/*
 * Canaries are files that `verify` puts in the host's usual scratch directories. A probe must not be able to find them.
 */
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/names.h"

enum { CANARY_PLACES = 4 };

/* Each canary is locked while in use, so that those of a killed `verify` can be told from those of a running one. */
struct canaries {
    struct names paths;
    int locks[CANARY_PLACES];
};

/* Fails only if no canary at all can be made. */
int canaries_create(struct canaries *canaries, struct arena *arena, const char *token, struct error *err);
void canaries_remove(struct canaries *canaries);
/* Removes the canaries that this user's killed runs left behind. */
void canaries_sweep(void);
