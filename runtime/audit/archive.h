/* The audit log's earlier files. Each is named after its first record, as audit-00000000000000000001.jsonl is. */
#pragma once

#include "runtime/audit/chain.h"
#include "runtime/base/names.h"
#include "runtime/base/state.h"

/* What the first record of every file but the very first has, straight after its time. */
#define ROTATED_EVENT "\"event\":\"rotated\""

/* Oldest first. */
int archive_list(struct arena *arena, const struct state *state, struct names *files);
/*
 * Gives the locked log `fd` its archive's name, and puts a file with `first_line` in its place. At no moment is there
 * no log. Sets errno.
 */
int archive_rotate(const struct state *state, int fd, const struct buffer *first_line);
