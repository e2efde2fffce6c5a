/* Finding and starting other programs. Nothing here goes through a shell. */
#pragma once

#include <stdint.h>
#include <sys/resource.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Searches the absolute directories of PATH, and then SYSTEM_PATH. Returns NULL if the program is not found. */
const char *find_program(struct arena *arena, const char *name);
/* Returns the path of one of runtier's own helpers, which is relative to the running program. */
const char *helper_path(struct arena *arena, const char *name);

/* Closes every descriptor but the listed ones; -1 in the list is ignored. */
void close_all_except(const int *kept, size_t count);
/* Restores default signal handling in a child, which inherits ignored and blocked signals. */
void reset_signals(void);
/* Sets a resource limit, but never above the present hard limit. */
int lower_rlimit(int resource, rlim_t soft, rlim_t hard);
/* Like unsetenv, but it also erases the value, which would otherwise stay in memory and in /proc/self/environ. */
void erase_variable(const char *name);

/* The same for every variable. */
void erase_environment(void);
/* Runs a program, captures the first 4 KiB that it prints, and kills it at the deadline. Fails unless it exits 0. */
int run_for_output(const char *const *argv, int64_t deadline, struct buffer *output, struct error *err);
