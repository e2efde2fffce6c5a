/*
 * Describes a job that awaits approval, after its input and files have been copied: as a digest, and as the JSON that
 * an approval command reads.
 */
#pragma once

#include "runtime/approval/approval.h"

struct digest describe_digest(const struct plan *plan);
struct digest describe_batch_digest(const struct plan *plan, const struct approval_batch *batch);
void describe_as_json(struct json *json, const char *id, const struct approved_job *job, const struct audit_log *audit);
