/* A job whose input and files are all in memory, as a hash and as an approval command reads it. */
#pragma once

#include "runtime/policy/plan.h"

struct digest describe_digest(const struct plan *plan);
void describe_as_json(struct buffer *out, const char *id, const struct plan *plan, const struct digest *digest);
