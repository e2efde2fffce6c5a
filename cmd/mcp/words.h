/*
 * Describes results in text for the model. Some clients show the model only the first block of text, so that block has
 * to say everything.
 */
#pragma once

#include "runtime/base/json.h"
#include "server/protocol/tool_channel.h"

/* Adds the verdict and the output of a job's result. Returns whether the job succeeded. */
bool describe_result(struct buffer *text, const struct node *result);
/* The same for the server's answer to an operation on processes. Returns false if that is malformed. */
bool describe_process_answer(struct buffer *text, enum tool_operation operation, struct buffer *answer);
void describe_error(struct buffer *text, const struct error *err);
/*
 * Adds one part of a file; `contents` starts at `offset`. Returns false if the part is neither text nor wanted as
 * base64.
 */
bool describe_file(struct buffer *text, const struct buffer *contents, uint64_t offset, uint64_t total, bool in_base64);
