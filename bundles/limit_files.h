/*
 * The files in /proc and /sys from which programs learn how much memory and how many CPUs they have. The kernel's own
 * describe the host, or the sandbox with its overhead, so these are mounted in their place. Only the host writes them.
 */
#pragma once

#include "runtime/policy/limits.h"

/* The directory's name in a bundle. Beneath it each file has the path that it has in the sandbox. */
#define LIMIT_FILES_NAME "limits"

struct limit_files {
    int dir;
    int64_t boot_time, made;
    struct limits shown;
    unsigned cpus; /* how many have their files; 0 until the first limits are shown */
    uint64_t used_bytes;
};

#define LIMIT_FILES_CLOSED ((struct limit_files){.dir = -1})

/* A tmpfs that is not mounted anywhere yet, or -1. */
int limit_files_make_tmpfs(struct error *err);
/* Takes over the empty directory `dir`, and makes only what a runtime needs in order to start. */
int limit_files_begin(struct limit_files *files, int dir, const struct limits *limits, bool own_kernel,
                      struct error *err);
/* Rewrites what has changed. A `cpus` of 0 leaves that one as it is. */
int limit_files_show(struct limit_files *files, const struct limits *limits, struct error *err);
void limit_files_show_use(struct limit_files *files, uint64_t used_bytes, uint64_t cpu_ns);
void limit_files_close(struct limit_files *files);
