/* The files that a policy is made of, and the one tree that they give. */
#pragma once

#include "runtime/policy/policy.h"

/* Copies the text. The first file is the main one, whose name is not needed. */
void policy_add_file(struct policy *policy, const char *name, struct bytes text);
/* Parses a file, drops its `x-` keys, and puts the entries of each list that is inside a list in that list's place. */
int policy_parse_file(struct policy *policy, const struct policy_file *file, const struct node **tree,
                      struct error *err);
/* Reads the files that `include` names, and adds them to the policy. */
int policy_read_includes(struct policy *policy, const struct field *include, struct error *err);
/* Replaces the main file's tree with one that has the entries of the other files in place of `include`. */
int policy_merge_includes(struct policy *policy, struct field *root, struct error *err);
struct digest policy_files_digest(const struct policy *policy);
