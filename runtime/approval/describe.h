/*
 * Describes a job that awaits approval, after its input and files have been copied: as a digest, and as the JSON that
 * an approval command reads.
 */
#pragma once

#include "runtime/policy/plan.h"

struct digest describe_digest(const struct plan *plan);
void describe_as_json(struct json *json, const char *id, const struct plan *plan, const struct digest *digest);
