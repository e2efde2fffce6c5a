/*
 * Describes results in text for the model. Some clients show the model only the first block of text, so that block has
 * to say everything.
 */
#pragma once

#include "runtime/base/json.h"

uint64_t number_in(const struct node *map, const char *key);
bool is_true(const struct node *map, const char *key);

/* Adds the verdict and the output of a job's result. Returns whether the job succeeded. */
bool words_for_result(struct buffer *text, const struct node *result);
void words_for_error(struct buffer *text, const struct error *err);
/*
 * Adds one part of a file; `contents` starts at `offset`. Returns false if the part is neither text nor wanted as
 * base64.
 */
bool words_for_file(struct buffer *text, const struct buffer *contents, uint64_t offset, uint64_t total,
                    bool in_base64);
