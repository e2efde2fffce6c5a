/* Makes and enlarges a volume's ext4 image with e2fsprogs. A blank image of each size is made once, and cached. */
#pragma once

#include <stdint.h>

#include "runtime/base/state.h"

#define VOLUME_FILE "volume"
#define NO_VOLUMES "this host cannot keep a session's files on disk within its `disk` limit: "
#define NO_VOLUMES_ADVICE "give the role `workspace: memory`"

enum { VOLUME_BLOCK_BYTES = 4096 };

/* The size of an image that has room for `disk` bytes of files. */
uint64_t image_bytes_for(uint64_t disk);
int blank_check_host(struct error *err);
/* Opens the cached blank image for that limit, for reading. */
int blank_open(const struct state *state, uint64_t disk, struct error *err);
/* The image must not be mounted. It is damaged if this is interrupted, so give it a copy. */
int image_enlarge(int image, uint64_t disk, struct error *err);
