/*
 * What system calls tell a job about its memory and CPUs: `sysinfo` and `sched_getaffinity`, and so sysconf and nproc.
 * The files that say the same are the host's work (bundles/limit_files.h).
 */
#pragma once

#include <sys/types.h>

#include "cmd/init/init.h"

/* Once, before any process is started. From then on the loop answers those calls. */
void resources_setup(void);
/* Before a job or a pool's Python starts. `running` is the job's process if that has started already, or 0. */
void resources_show(const struct wire_start *start, pid_t running);
/* Before a pool's Python starts, whose job may have other limits. */
void resources_expect_change(const struct wire_start *start);

/* A sandbox can have only one filter that hands calls to the init, so this one also notes `mq_open`, for leftovers.h.
 */
bool resources_hears_calls(void);
bool resources_saw_message_queue(void);
