/*
 * The programs, profiles and certificates that a policy names. Whoever can change one of them can change what runtier
 * does.
 */
#pragma once

#include "runtime/policy/policy.h"

struct named_file {
    const char *key; /* such as "roles.coder.seccomp" */
    const char *path;
};

struct named_files {
    struct named_file *items;
    size_t count;
};

/* A program that is to be looked up in PATH is left out, and so are secrets, which are checked when they are read. */
struct named_files policy_named_files(struct arena *arena, const struct policy *policy);
/* Fails if another user can write to any of those files. */
int policy_check_named_files(const struct policy *policy, struct error *err);
