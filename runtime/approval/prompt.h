/*
 * A job as a person is shown it. Whatever comes from the request is escaped, broken to fit the terminal and set behind
 * a bar, so a line that starts at the margin is always runtier's own.
 */
#pragma once

#include "runtime/policy/plan.h"

void prompt_describe(struct buffer *out, const struct plan *plan, const struct digest *digest, unsigned columns);
