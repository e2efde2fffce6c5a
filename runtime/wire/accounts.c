#include "runtime/wire/accounts.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/user.h"
#include "runtime/wire/layout.h"

const struct account agent_account = {SANDBOX_USER, SANDBOX_HOME, {.uid = SANDBOX_UID, .gid = SANDBOX_GID}};

/* A line of either table. */
struct entry {
    const char *name;
    uint32_t id;
    char *fourth;     /* a user's group, or a group's members; may be NULL */
    const char *home; /* may be NULL */
};

static bool is_number(const char *text)
{
    return text && *text && !text[strspn(text, "0123456789")];
}

/* An id beyond a job's range is treated as nobody's. */
static bool parse_id(const char *text, uint32_t *id)
{
    if (!is_number(text))
        return false;
    unsigned long value = strtoul(text, NULL, 10);
    *id = value <= NOBODY ? (uint32_t)value : NOBODY;
    return true;
}

static bool parse_entry(char *line, struct entry *entry)
{
    *entry = (struct entry){.name = strsep(&line, ":")};
    strsep(&line, ":");
    bool is_valid = parse_id(strsep(&line, ":"), &entry->id);
    entry->fourth = strsep(&line, ":");
    strsep(&line, ":");
    entry->home = strsep(&line, ":");
    return is_valid;
}

static bool find_entry(struct arena *arena, const char *table, const char *wanted, struct entry *entry)
{
    uint32_t id = 0;
    bool is_numeric = parse_id(wanted, &id);
    for (char *rest = arena_string(arena, table), *line; (line = strsep(&rest, "\n"));)
        if (parse_entry(line, entry) && (is_numeric ? entry->id == id : strcmp(entry->name, wanted) == 0))
            return true;
    return false;
}

static bool find_user(struct arena *arena, const char *passwd, const char *name, struct account *account)
{
    struct entry entry;
    bool is_root = !*name || strcmp(name, "root") == 0;
    *account = (struct account){.name = is_root ? "root" : name, .home = is_root ? "/root" : "/"};
    if (find_entry(arena, passwd, is_root ? "0" : name, &entry)) {
        account->name = entry.name;
        account->home = entry.home && *entry.home ? entry.home : account->home;
        account->ids.uid = entry.id;
        parse_id(entry.fourth, &account->ids.gid);
        return true;
    }
    if (strcmp(name, SANDBOX_USER) == 0) {
        *account = agent_account;
        return true;
    }
    return is_root || parse_id(name, &account->ids.uid);
}

static void add_memberships(struct arena *arena, const char *group, struct account *account)
{
    struct account_ids *ids = &account->ids;
    for (char *rest = arena_string(arena, group), *line; (line = strsep(&rest, "\n"));) {
        struct entry entry;
        bool is_member = false;
        if (!parse_entry(line, &entry))
            continue;
        for (const char *member; (member = strsep(&entry.fourth, ","));)
            is_member |= strcmp(member, account->name) == 0;
        if (is_member && entry.id != ids->gid && ids->group_count < ACCOUNT_GROUPS_MAX)
            ids->groups[ids->group_count++] = entry.id;
    }
}

bool accounts_find(struct arena *arena, const char *passwd, const char *group, const char *user,
                   struct account *account)
{
    char *group_name = arena_string(arena, user);
    struct account_ids *ids = &account->ids;
    struct entry entry;
    if (!find_user(arena, passwd, strsep(&group_name, ":"), account))
        return false;
    bool names_group = group_name && *group_name;
    if (names_group && find_entry(arena, group, group_name, &entry))
        ids->gid = entry.id;
    else if (names_group && !parse_id(group_name, &ids->gid))
        return false;
    ids->groups[ids->group_count++] = ids->gid;
    if (!names_group)
        add_memberships(arena, group, account);
    return true;
}

const char *account_name_fault(const char *user)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-$@";
    AUTO_FREE char *copy = xformat("%s", user);
    char *rest = copy;
    const char *name = strsep(&rest, ":"), *const parts[] = {name, rest ? rest : name};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!*parts[i] || parts[i][strspn(parts[i], allowed)] || strlen(user) > ACCOUNT_NAME_MAX)
            return "is not an account; give its name or number, as in app, 1000 or app:staff";
        if (is_number(parts[i]) && strtoul(parts[i], NULL, 10) > NOBODY)
            return "is beyond the largest id, 65534";
    }
    return NULL;
}

char *account_ids_format(struct arena *arena, const struct account_ids *ids)
{
    char *text = arena_format(arena, "%u:%u", ids->uid, ids->gid);
    for (size_t i = 0; i < ids->group_count; i++)
        text = arena_format(arena, "%s:%u", text, ids->groups[i]);
    return text;
}

bool account_ids_parse(const char *text, struct account_ids *ids)
{
    AUTO_FREE char *copy = xformat("%s", text);
    char *rest = copy;
    *ids = (struct account_ids){0};
    if (!parse_id(strsep(&rest, ":"), &ids->uid) || !parse_id(strsep(&rest, ":"), &ids->gid))
        return false;
    while (rest)
        if (ids->group_count == ACCOUNT_GROUPS_MAX || !parse_id(strsep(&rest, ":"), &ids->groups[ids->group_count++]))
            return false;
    return true;
}

void accounts_add_job(struct buffer *out, const char *table, const char *root, const char *job)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct entry entry;
    if (!find_entry(&arena, table, "root", &entry))
        buffer_format(out, "%s\n", root);
    for (char *rest = arena_string(&arena, table), *line; (line = strsep(&rest, "\n"));)
        if (parse_entry(arena_string(&arena, line), &entry) && entry.id != SANDBOX_UID &&
            strcmp(entry.name, SANDBOX_USER) != 0)
            buffer_format(out, "%s\n", line);
    buffer_format(out, "%s\n", job);
}

void accounts_add_missing(struct buffer *table, const char *line)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct entry added, found;
    parse_entry(arena_string(&arena, line), &added);
    if (!find_entry(&arena, buffer_text(table), added.name, &found) &&
        !find_entry(&arena, buffer_text(table), arena_format(&arena, "%u", added.id), &found))
        buffer_format(table, "%s%s\n", table->length && table->data[table->length - 1] != '\n' ? "\n" : "", line);
}
