/* Parses and edits the text of an image's /etc/passwd and /etc/group. Nothing here touches the file system. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"

enum { ACCOUNTS_BYTES_MAX = 1 << 20 };

/* Turns an image's USER, which is USER[:GROUP] by name or number, into ids. Returns false if a name is not listed. */
bool accounts_resolve(const char *passwd, const char *group, const char *user, uint32_t *uid, uint32_t *gid);
/*
 * Appends `table` to `out`, with the line `job` in place of any that has the job's name or id. The line `root` is added
 * if the table has no root.
 */
void accounts_add_job(struct buffer *out, const char *table, const char *root, const char *job);
