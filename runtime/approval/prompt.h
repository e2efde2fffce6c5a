/*
 * Describes a job to the person who approves it on a terminal. Text from the request is escaped, wrapped to fit the
 * terminal and prefixed with a bar, so a line that starts at the margin is always runtier's own.
 */
#pragma once

#include "runtime/approval/approval.h"

void prompt_describe(struct buffer *out, const struct approved_job *job, unsigned columns);
