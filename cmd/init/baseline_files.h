/*
 * Putting the job's directories back as they were. Each saved entry is watched with inotify, so the work depends on
 * what a job has touched rather than on how many files there are. Times could not tell that, since a write through a
 * mapping leaves them as they are.
 *
 * These functions return an errno, and leave the init acting as the job's user.
 */
#pragma once

#include "runtime/base/names.h"

int baseline_files_check_empty(const struct names *directories);
int baseline_files_clear(const struct names *directories);
int baseline_files_save(const struct names *directories);
/* Removes what is new. ESTALE if a saved entry may have changed, and EPERM if one of the directories themselves has. */
int baseline_files_restore(void);
