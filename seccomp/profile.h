/* A seccomp profile as a list of rules, read from a Docker or OCI file, and its compilation with libseccomp. */
#pragma once

#include <seccomp.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"
#include "runtime/base/names.h"

enum { SYSCALL_ARGUMENTS = 6 };

struct seccomp_rule {
    const char *name;
    uint32_t action;
    struct scmp_arg_cmp conditions[SYSCALL_ARGUMENTS]; /* all must hold */
    unsigned condition_count;
};

struct seccomp_profile {
    const char *name;
    uint32_t default_action;
    struct seccomp_rule *rules;
    size_t rule_count;
    struct names warnings;
};

/*
 * Keeps only the rules that apply to a job here: on this architecture and kernel, with no capabilities. `text` may be
 * modified.
 */
int profile_parse(struct arena *arena, const char *name, struct buffer *text, struct seccomp_profile *profile,
                  struct error *err);
/*
 * Appends a BPF program for this machine's native ABI. Calls through any other ABI fail with ENOSYS. Among the rules
 * that match a call, the strictest decides, and among equally strict ones the first.
 */
int profile_compile(const struct seccomp_profile *profile, struct buffer *program, struct error *err);
