/* The text of an image's /etc/passwd and /etc/group. Nothing here touches the file system. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"

enum { ACCOUNTS_BYTES_MAX = 1 << 20 };

/* Turns an image's USER, which is USER[:GROUP] by name or number, into ids. False if a name is not listed. */
bool accounts_resolve(const char *passwd, const char *group, const char *user, uint32_t *uid, uint32_t *gid);
/* Appends `table` with the job's line in place of any that has its name or id. `root` is added if id 0 is missing. */
void accounts_add_job(struct buffer *out, const char *table, const char *root, const char *job);
