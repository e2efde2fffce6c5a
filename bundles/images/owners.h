/*
 * Maps the owners of an image's files. In the store, ids are shifted into a block that belongs to no user and no
 * sandbox. Each sandbox sees them shifted again, into its own block, through an id-mapped mount, so nothing is copied
 * or chowned.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/* The store's block lies just below those of the sandboxes. Its position is part of the store's format. */
enum { STORE_FIRST_ID = 0x77ff0000 };

struct owners {
    uint32_t first_host_id;
    bool is_nested; /* jobs have a user namespace of their own; see SANDBOX_ACCOUNT_FLAG */
    /* The ids of each pair change places, so that the job owns the files of another account. */
    uint32_t uids[2], gids[2];
};

/* Returns the id on the host of one that a job sees. */
uint32_t owners_host_id(const struct owners *owners, uint32_t job_id);
/* Returns the maps, as for /proc/PID/uid_map and gid_map, from a block of ids that begins at `first_id` to the host's.
 */
void owners_write_maps(const struct owners *owners, uint32_t first_id, struct buffer *uids, struct buffer *gids);

/* Gives a path the owner that the sandbox should see for these ids from the store. It never follows a symlink. */
int owners_apply(const struct owners *owners, int dir, const char *path, uint32_t stored_uid, uint32_t stored_gid);
/* Does the same for every file in a copy of a stored tree. */
int owners_shift_tree(const struct owners *owners, int dir, const char *path);
/* Mounts the stored tree `source` at `target` with its owners shifted. Sets errno. */
int owners_mount(const struct owners *owners, int source, const char *target);
/* Returns a descriptor of a new user namespace with those maps. Sets errno. */
int make_user_namespace(const char *uid_map, const char *gid_map);
/* Makes a user namespace in which the store's block is 0 to 65535. The caller closes the descriptor. Sets errno. */
int store_user_namespace(void);
