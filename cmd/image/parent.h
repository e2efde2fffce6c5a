/* The unpacker's end of bundles/images/unpacker_protocol.h. */
#pragma once

#include "bundles/images/unpacker_protocol.h"

/* The descriptor that came with the answer, or 0 if none did. -1 with errno for a refusal. */
int parent_ask(enum message_kind kind, const char *text);
/* Starts a stretch of work, and counts towards its end. */
void progress_begin(const char *activity, uint64_t total);
void progress_add(uint64_t bytes);
void parent_tell_failure(const struct error *err);
