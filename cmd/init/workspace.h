/* Moving files in and out of the workspace, always as the job's user and never through a symlink. */
#pragma once

#include "cmd/init/channel.h"
#include "runtime/base/error.h"
#include "runtime/base/names.h"

/* Takes the rest of the file that `begin` announces. */
void workspace_receive(struct channel *channel, const struct frame *begin);
/* Fails if a file could not be stored since it was last asked. In a session, the workspace may be full or in the way.
 */
int workspace_take_fault(struct error *err);
/* A shim may rewrite the mounts that it is given. Ends the init if a writable place has room for more than `disk`. */
void workspace_check_size(struct channel *channel, uint64_t disk);
/* Sends the matches in order of their names, then FRAME_COLLECTED. */
void workspace_collect(struct channel *channel, const struct names *patterns, uint64_t budget_bytes);
