/* Accounts, as the text of an /etc/passwd and an /etc/group gives them. Nothing here touches the file system. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"

enum { ACCOUNTS_BYTES_MAX = 1 << 20, ACCOUNT_GROUPS_MAX = 64, ACCOUNT_NAME_MAX = 128 };

struct account_ids {
    uint32_t uid, gid;
    uint32_t groups[ACCOUNT_GROUPS_MAX], group_count;
};

struct account {
    const char *name; /* its number, if it is not listed */
    const char *home;
    struct account_ids ids;
};

/* The built-in account, which has no supplementary groups. */
extern const struct account agent_account;

/*
 * Finds USER[:GROUP], each by name or number, as Docker does. Returns false if a name is not listed. `root` and `agent`
 * need not be.
 */
bool accounts_find(struct arena *arena, const char *passwd, const char *group, const char *user,
                   struct account *account);
/* Returns the reason that this cannot be USER[:GROUP], or NULL. */
const char *account_name_fault(const char *user);

/* The text form is UID:GID:GROUP:GROUP... */
char *account_ids_format(struct arena *arena, const struct account_ids *ids);
bool account_ids_parse(const char *text, struct account_ids *ids);

/*
 * Appends `table` to `out`, with the line `job` in place of any that has the job's name or id. The line `root` is added
 * if the table has no root.
 */
void accounts_add_job(struct buffer *out, const char *table, const char *root, const char *job);
/* Appends `line` to the table, unless that has an entry with the same name or id. */
void accounts_add_missing(struct buffer *table, const char *line);
