/* What the host, runtier-pod and the init agree on about the inside of a Pod. */
#pragma once

#include "runtime/wire/layout.h"

/* In runtier's own image, and once it has copied itself into the Pod's private volume. */
#define POD_PROGRAM_IN_IMAGE "/usr/local/libexec/runtier/runtier-pod"
#define POD_PROGRAM SANDBOX_PRIVATE "/pod"
/* Files that are mounted over the image's. Beneath this, each has the path that it has in the sandbox. */
#define POD_OVERRIDES "overrides"
#define POD_TERMINATION_LOG "/dev/termination-log"

/* Each is a volume in memory of the size of `disk`. The first two belong to the job's user. */
#define POD_JOB_DIRECTORIES SANDBOX_WORKSPACE, SANDBOX_HOME, "/tmp", "/dev/shm"
/* The volume of /tmp is mounted here too. */
#define POD_SECOND_TMP "/var/tmp"

/*
 * The init's only argument in a Pod. Four numbers follow, with colons between them: the pid of the process that holds
 * the stream open, the job's memory, the container's memory, and the container's thousandths of a CPU.
 */
#define POD_INIT_FLAG "--pod="
