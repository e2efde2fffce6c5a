/*
 * Puts a session's workspace and home on its volume. Each has a directory there, with the job's files in `files`. On
 * the volume, ids are as the sandbox sees them, and each sandbox mounts it with those shifted into its own block.
 */
#pragma once

#include "bundles/config.h"
#include "bundles/stage.h"

#define STAGE_VOLUME STAGE_PATH "/volume"

/* Mounts the volume, if the launch has one, and lists the directories in `config`. */
int job_directories_mount(struct arena *arena, struct config *config, struct error *err);
