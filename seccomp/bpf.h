/* Combines and evaluates the classic BPF programs that libseccomp generates. */
#pragma once

#include <stdint.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/*
 * Makes one program that allows only what all the programs allow. Killing takes precedence over an errno, and among
 * errnos the earliest program's wins. They cannot simply be loaded one by one, because the first may forbid loading the
 * next.
 */
int bpf_chain(const struct buffer *programs, size_t count, struct buffer *out, struct error *err);

/* Returns the SECCOMP_RET_ value for a system call through the ABI `arch`, which is an AUDIT_ARCH_ value. */
uint32_t bpf_evaluate(const struct buffer *program, uint32_t arch, int number, const uint64_t arguments[6]);
