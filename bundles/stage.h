/*
 * Assembles the bundle of a supervised sandbox on the stage: a tmpfs in the runtime's private mount namespace. The host
 * never sees it, and it vanishes together with any state that the runtime keeps there.
 */
#pragma once

#include "bundles/launch.h"
#include "bundles/limit_files.h"
#include "bundles/views.h"

/*
 * The stage covers a directory that always exists, that the sandbox's unprivileged root can reach, and that no runtime
 * needs.
 */
#define STAGE_PATH "/dev/shm"
/* A shim sees the stage at this path. */
#define STAGE_ALIAS "/run/bundle"
#define STAGE_ROOTFS STAGE_PATH "/rootfs"
#define STAGE_MOUNT_POINTS STAGE_PATH "/points"
#define STAGE_RUNTIME_STATE STAGE_PATH "/state"
#define STAGE_LIMIT_FILES STAGE_PATH "/" LIMIT_FILES_NAME
#define OVERLAY_ADVICE "the kernel needs overlayfs, and it must accept the state directory's file system"

/* The calling process must be in its sandbox's private mount namespace. */
int stage_bundle(const struct launch *launch, struct error *err);
/* Like stage_bundle, but it mounts only these views in STAGE_ROOTFS. */
int stage_views_only(struct arena *arena, const struct views *views, struct error *err);
