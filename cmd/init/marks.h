/*
 * Where jobs share a sandbox, each has a mark of its own. Its processes inherit the mark and cannot drop it, so it
 * identifies them after setsid or a double fork too.
 *
 * The built-in account's mark is a set of supplementary groups, one for each bit. Root may change its groups, so in a
 * user namespace of the jobs' own the mark is a huge value of RLIMIT_RSS. No kernel acts on that limit, and a seccomp
 * filter keeps it from being changed.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

typedef uint16_t job_mark;
/* NO_MARK stands for every process of the sandbox. */
enum { NO_MARK = 0, MARK_BITS = 16 };

/* For a child that still has the init's privileges. Sets errno. */
int mark_take(job_mark mark);
/* `groups` is the list in the process's /proc/PID/status. */
job_mark mark_of(pid_t pid, const char *groups);
