/*
 * Puts a session's workspace and home on its volume. Each has a directory there, with the job's files in `files`.
 *
 * Each sandbox mounts the volume with the ids shifted into its own block. In these two directories, the session's
 * account is stored as 1000, and in the root's layer the ids are the image's. So the files suit any later account.
 *
 * Where the image has files in one of them, it is an overlay on those, so the start takes no longer for their size. Its
 * upper layer is `files`, on the volume or else on a tmpfs of the size of `disk`.
 */
#pragma once

#include "bundles/config.h"
#include "bundles/stage.h"

/* The volume as it is mounted for the layer of a writable root. */
#define STAGE_ROOT_VOLUME STAGE_PATH "/root-volume"
/* Without redirect_dir, a job could not rename a directory of the image. An index would tie a layer to one stage. */
#define UPPER_LAYER_OPTIONS "redirect_dir=on,index=off"

/* Mounts the volume, if the launch has one, and lists the directories in `config`. `image` is the stored root, or -1.
 */
int job_directories_mount(struct arena *arena, int image, struct config *config, struct error *err);
