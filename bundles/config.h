/*
 * Writes a sandbox's config.json. It describes the sandbox and starts the init; the job and its seccomp filter are not
 * in it, because they are sent to the init later.
 */
#pragma once

#include <sys/types.h>

#include "bundles/launch.h"

/* A file system that every sandbox has. */
struct standard_mount {
    const char *path, *type;
    mode_t mode;
    bool nested; /* it lies inside another of these, so the runtime makes its mount point */
    bool is_file;
    bool for_job;  /* writable, and capped by the disk limit */
    bool is_owned; /* by the sandbox's account */
    const char *options[7];
};

/* The last entry has a NULL path. The home is not among them, since its path follows the account. */
extern const struct standard_mount standard_mounts[];

/* A part of the host that the runtime is to mount. */
struct config_mount {
    const char *path, *type, *source;
    struct names options;
};

enum { EXTRA_IDS_MAX = 8 };

/* Host ids to map besides the sandbox's own block. */
struct extra_ids {
    uint32_t ids[EXTRA_IDS_MAX];
    size_t count;
};

struct config {
    const struct launch *launch;
    /* The bundle is for a bare runtime: the init reads its job from a file, and the runtime sets the limits. */
    bool standalone;
    const char *limit_files; /* their directory, by the path that the runtime sees */
    struct config_mount *mounts;
    size_t mount_count;
    struct config_mount *job_directories; /* each replaces the standard mount at its path */
    size_t job_directory_count;
    struct extra_ids extra_uids, extra_gids;
};

int config_write(int dir, const struct config *config, struct error *err);
