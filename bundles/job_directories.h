/*
 * Puts a session's workspace and home on its volume. Each has a directory there, with the job's files in `files`. On
 * the volume, ids are as the sandbox sees them, and each sandbox mounts it with those shifted into its own block.
 *
 * Where the image has files in one of them, it is an overlay on those, so the start takes no longer for their size. Its
 * upper layer is `files`, on the volume or else on a tmpfs of the size of `disk`.
 */
#pragma once

#include "bundles/config.h"
#include "bundles/stage.h"

#define STAGE_VOLUME STAGE_PATH "/volume"

/* Mounts the volume, if the launch has one, and lists the directories in `config`. `image` is the stored root, or -1.
 */
int job_directories_mount(struct arena *arena, int image, struct config *config, struct error *err);
