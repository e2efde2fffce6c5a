/* Combining and trying out the classic BPF programs that libseccomp makes. */
#pragma once

#include <stdint.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/*
 * Makes one program that allows only what all of them allow. Killing outranks an errno, and among errnos the earliest
 * program's wins. Loading them one by one would not do: the first may forbid loading the next.
 */
int bpf_chain(const struct buffer *programs, size_t count, struct buffer *out, struct error *err);

/* The SECCOMP_RET_ value for a call through the ABI `arch`, an AUDIT_ARCH_ value. */
uint32_t bpf_evaluate(const struct buffer *program, uint32_t arch, int number, const uint64_t arguments[6]);
