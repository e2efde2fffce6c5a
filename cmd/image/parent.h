/* The unpacker's end of bundles/images/unpacker_protocol.h. */
#pragma once

#include "bundles/images/unpacker_protocol.h"

/* Sends a request. Returns the descriptor that came with the answer, or 0 if none did, or -1 with errno if refused. */
int parent_request(enum unpacker_message_kind kind, const char *text);
/* progress_begin starts an activity of `total` bytes, and progress_add counts the bytes done. */
void progress_begin(const char *activity, uint64_t total);
void progress_add(uint64_t bytes);
void parent_report_failure(const struct error *err);
