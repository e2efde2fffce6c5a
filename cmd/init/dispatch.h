/* The init's loop: it hands each of the host's frames to the operation that owns its channel, or starts one. */
#pragma once

#include "cmd/init/init.h"

/* Takes every frame that has arrived whole. */
void dispatch_frames(void);
/* Runs the loop on the host's two descriptors, and returns once the host has gone. */
void dispatch_serve(int from_host, int to_host);
