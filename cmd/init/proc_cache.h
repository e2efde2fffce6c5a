/*
 * gVisor caches the last 1,000 names that were looked up in /proc, and one beneath /proc/PID keeps about 100 KB of that
 * process after its end. Many programs look there, as grep does, so a job or a session that starts enough of them would
 * run out of memory. The cache's size can be set only by a mount, which needs CAP_SYS_ADMIN, and some releases give
 * the init's capabilities to gVisor's own process too. So the init pushes those names out with ones that keep nothing.
 * On any other kernel these functions do nothing.
 */
#pragma once

#include "runtime/wire/frame.h"

/* From then on the loop does this whenever processes are running. */
void proc_cache_begin(const struct wire_start *start);
