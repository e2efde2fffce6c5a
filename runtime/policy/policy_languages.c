/* The section `languages`. */
#include <string.h>

#include "runtime/policy/policy_sections.h"

static int read_language(const struct field *entry, struct language *language, struct error *err)
{
    struct field extension = field_get(entry, "extension"), command = field_get(entry, "command");
    *language = (struct language){.name = entry->key, .extension = ""};
    if (field_map(entry, KEYS("command", "extension", "aliases", "env"), err) < 0 || field_require(&command, err) < 0 ||
        read_one_or_more(&command, &language->command, err) < 0 || field_require(&extension, err) < 0 ||
        field_name(&extension, &language->extension, err) < 0 ||
        field_strings(MEMBER(entry, "aliases"), LIST_ENTRIES_MAX, &language->aliases, err) < 0)
        return -1;
    language->extension += language->extension[0] == '.';
    if (!language->extension[0] || strchr(language->extension, '/') || strlen(language->extension) > 32)
        return field_fail(&extension, err, "write the ending of a file's name, such as rb");
    return variables_read(MEMBER(entry, "env"), &language->env, err);
}

/* A name that meant two languages would let a request slip past an `escalate` rule for one of them. */
static int check_unambiguous(const struct policy *policy, const struct field *entry, const struct language *language,
                             struct error *err)
{
    for (size_t i = 0; i <= language->aliases.count; i++) {
        const char *name = i ? language->aliases.items[i - 1] : language->name;
        const struct language *other = policy_find_language(policy, name);
        if (other && strcasecmp(other->name, language->name) != 0)
            return field_fail(entry, err, "\"%.100s\" already means the language %s", name, other->name);
    }
    return 0;
}

int read_languages(struct policy *policy, const struct field *section, struct error *err)
{
    if (field_map(section, NULL, err) < 0)
        return -1;
    if (field_count(section) > LIST_ENTRIES_MAX)
        return field_fail(section, err, "there are more than the maximum of %d entries", LIST_ENTRIES_MAX);
    for (size_t i = 0; i < field_count(section); i++) {
        struct field entry = field_at(section, i);
        struct language language;
        if (read_language(&entry, &language, err) < 0 || check_unambiguous(policy, &entry, &language, err) < 0)
            return -1;
        const struct language *replaced = policy_find_language(policy, language.name);
        if (replaced && !field_present(MEMBER(&entry, "aliases")))
            language.aliases = replaced->aliases;
        if (replaced)
            policy->languages[replaced - policy->languages] = language;
        else
            *ARENA_PUSH(&policy->arena, policy->languages, policy->language_count) = language;
    }
    return 0;
}

const struct language *policy_find_language(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->language_count; i++) {
        const struct language *language = &policy->languages[i];
        if (strcasecmp(language->name, name) == 0)
            return language;
        for (size_t alias = 0; alias < language->aliases.count; alias++)
            if (strcasecmp(language->aliases.items[alias], name) == 0)
                return language;
    }
    return NULL;
}

struct names policy_language_names(struct arena *arena, const struct policy *policy)
{
    struct names names = {0};
    for (size_t i = 0; i < policy->language_count; i++)
        names_add(arena, &names, policy->languages[i].name);
    return names;
}
