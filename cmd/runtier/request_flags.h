/* Builds a request from the command line. This is the only place where a caller can name a file on the host. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/policy/policy.h"

/* The request points into the invocation, which must outlive it. */
int request_from_flags(struct request *request, const struct invocation *invocation, const struct policy *policy,
                       bool *stdin_is_used, struct error *err);
