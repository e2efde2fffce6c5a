#include "bundles/images/accounts.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/user.h"
#include "runtime/wire/layout.h"

struct account {
    const char *name;
    uint32_t id, group; /* `group` only in passwd */
};

/* An id beyond a sandbox's range is treated as nobody's. */
static bool parse_id(const char *text, uint32_t *id)
{
    if (!text || !*text || text[strspn(text, "0123456789")])
        return false;
    unsigned long value = strtoul(text, NULL, 10);
    *id = value < SANDBOX_ID_COUNT ? (uint32_t)value : NOBODY;
    return true;
}

static bool parse_account(char *line, struct account *account)
{
    *account = (struct account){.name = strsep(&line, ":")};
    strsep(&line, ":");
    bool valid = parse_id(strsep(&line, ":"), &account->id);
    parse_id(strsep(&line, ":"), &account->group);
    return valid;
}

/* A numeric id is accepted even if the table does not list it. */
static bool find_account(const char *table, const char *wanted, uint32_t *id, uint32_t *group)
{
    AUTO_FREE char *copy = xformat("%s", table);
    bool numeric = parse_id(wanted, id);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        struct account account;
        if (parse_account(line, &account) && (numeric ? account.id == *id : strcmp(account.name, wanted) == 0)) {
            *id = account.id;
            *group = account.group;
            return true;
        }
    }
    return numeric;
}

bool accounts_resolve(const char *passwd, const char *group, const char *user, uint32_t *uid, uint32_t *gid)
{
    AUTO_FREE char *copy = xformat("%s", user);
    char *group_name = copy;
    const char *user_name = strsep(&group_name, ":");
    uint32_t unused;
    *uid = *gid = 0;
    return (!*user_name || strcmp(user_name, "root") == 0 || find_account(passwd, user_name, uid, gid)) &&
           (!group_name || !*group_name || find_account(group, group_name, gid, &unused));
}

void accounts_add_job(struct buffer *out, const char *table, const char *root, const char *job)
{
    AUTO_FREE char *copy = xformat("%s", table);
    uint32_t id, group;
    if (!find_account(table, "root", &id, &group))
        buffer_format(out, "%s\n", root);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        AUTO_FREE char *fields = xformat("%s", line);
        struct account account;
        if (parse_account(fields, &account) && account.id != SANDBOX_UID && strcmp(account.name, SANDBOX_USER) != 0)
            buffer_format(out, "%s\n", line);
    }
    buffer_format(out, "%s\n", job);
}
