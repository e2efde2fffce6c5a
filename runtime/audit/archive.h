/*
 * Rotation of the audit log. Each earlier file is named after its first record, as in audit-00000000000000000001.jsonl.
 */
#pragma once

#include "runtime/audit/chain.h"
#include "runtime/base/names.h"
#include "runtime/base/state.h"

/* The first record of every file but the oldest has this member straight after its time. */
#define ROTATED_EVENT "\"event\":\"rotated\""

/* Lists the earlier files, oldest first. */
int archive_list(struct arena *arena, const struct state *state, struct names *files);
/*
 * Archives the locked log `fd`, and puts a new file with `first_line` in its place. A log exists at every moment. Sets
 * errno.
 */
int archive_rotate(const struct state *state, int fd, const struct buffer *first_line);
