/* Starting runtier-kube. */
#pragma once

#include "backends/kubernetes/helper_protocol.h"
#include "runtime/base/buffer.h"
#include "runtime/policy/policy.h"

enum { HELPER_FD_COUNT = HELPER_ORDER_FD + 1 };

/* Returns a memory file with the text, or -1 with errno. */
int helper_store_order(const struct buffer *text);
/* For a child. It keeps the variables, which credential plugins read, but for those that hold runtier's secrets. */
_Noreturn void helper_execute(const char *program, const struct policy *policy, int given[HELPER_FD_COUNT]);
