/* The steps of runtier-pod, in the order in which a Pod takes them. */
#pragma once

#include <sys/types.h>

#include "runtime/base/error.h"
#include "runtime/policy/limits.h"

/* Fills the Pod's private volume from runtier's image. */
int volume_fill(const struct limits *limits, struct error *err);

/* Gives this process's stdin and stdout to PID 1, and then only holds them open. It returns only if it fails. */
int stream_give(struct error *err);
/* Waits for that, makes them its own stdin and stdout, and returns the pid of the giver. */
pid_t stream_take(int64_t deadline, struct error *err);

/* Leaves the Pod's network for one that has only loopback. */
int namespaces_enter(struct error *err);
/* Gives the job its directories, and fails if it could write anywhere else. */
int directories_prepare(struct error *err);
