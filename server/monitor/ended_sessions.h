/*
 * Why recent sessions ended, so that their callers learn it, also after a restart. It is one file of a fixed number of
 * places, in which new entries push out old ones, so it needs no clearing up.
 */
#pragma once

#include "bundles/volumes/store.h"

/* Without the file, as on a full disk, nothing is remembered. */
void ended_sessions_open(const struct volume_store *store);
void ended_sessions_close(void);
/* `key` is a session's id or name. With `why` NULL it is forgotten. */
void ended_sessions_note(const char *caller, const char *key, const char *why);
/* Returns NULL if it is not remembered. The text lasts until the next call. */
const char *ended_sessions_find(const char *caller, const char *key);
