/* Values that appear in several sections of a policy. */
#include <string.h>

#include "runtime/base/node_edit.h"
#include "runtime/base/path.h"
#include "runtime/policy/policy_sections.h"

enum { DESCRIPTION_BYTES_MAX = 1000 };

int read_label(const struct field *where, const char *name, struct error *err)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (length == 0 || length > 63 || name[length] || name[0] == '-' || name[length - 1] == '-')
        return field_fail(where, err,
                          "\"%.100s\" is not a DNS label; use up to 63 lower-case letters, digits and "
                          "inner hyphens",
                          name);
    return 0;
}

int read_named_entries(const struct field *section, struct names *names, struct error *err)
{
    if (field_map(section, NULL, err) < 0)
        return -1;
    if (field_count(section) > SECTION_ENTRIES_MAX)
        return field_fail(section, err, "there are more than the maximum of %d entries", SECTION_ENTRIES_MAX);
    for (size_t i = 0; i < field_count(section); i++)
        names_add(section->document->arena, names, field_at(section, i).key);
    return 0;
}

int read_host_path(const struct policy *policy, const struct field *field, const char **path, struct error *err)
{
    struct arena *arena = field->document->arena;
    const char *text = NULL;
    if (field_name(field, &text, err) < 0)
        return -1;
    if (!text)
        return 0;
    const char *file = field->document->name;
    if (text[0] != '/' && policy->path)
        text = arena_format(arena, "%.*s%s", (int)(basename(file) - file), file, text);
    *path = path_clean(arena, text);
    /* The policy's tree must mean the same when it is printed as one file. */
    if (strcmp(file, policy->name) != 0)
        field->parent->node->members[field->index].value = node_of_text(arena, *path);
    return 0;
}

int read_description(const struct field *field, const char **description, struct error *err)
{
    if (field_string(field, description, err) < 0)
        return -1;
    if (*description && strlen(*description) > DESCRIPTION_BYTES_MAX)
        return field_fail(field, err, "it is longer than the maximum of %d bytes", DESCRIPTION_BYTES_MAX);
    return 0;
}

int read_tier_name(const struct policy *policy, const struct field *field, const struct tier **tier, struct error *err)
{
    size_t index = 0;
    if (field_require(field, err) < 0 || field_choice(field, "tier", &policy->tier_names, &index, err) < 0)
        return -1;
    *tier = &policy->tiers[index];
    return 0;
}

static int read_seccomp(const struct policy *policy, const struct field *field, struct seccomp_choice *choice,
                        struct error *err)
{
    if (!field_present(field))
        return 0;
    *choice = (struct seccomp_choice){
        .set = true, .base = SECCOMP_BASE_DEFAULT, .written_in = field->document->name, .line = field->line};
    if (field_is(field, NODE_MAP)) {
        bool replace = false;
        if (field_map(field, KEYS("path", "replace"), err) < 0 || field_require(MEMBER(field, "path"), err) < 0 ||
            field_bool(MEMBER(field, "replace"), &replace, err) < 0)
            return -1;
        choice->base = replace ? SECCOMP_BASE_NONE : SECCOMP_BASE_DEFAULT;
        return read_host_path(policy, MEMBER(field, "path"), &choice->file, err);
    }

    const char *text = "";
    if (field_name(field, &text, err) < 0)
        return -1;
    if (strpbrk(text, "/."))
        return read_host_path(policy, field, &choice->file, err);
    struct names built_in = names_of(KEYS("default", "strict"));
    if (!names_contain(&built_in, text))
        return field_fail(field, err, "unknown profile \"%.100s\" (write a file as ./NAME); %s", text,
                          SUGGEST(text, &built_in));
    choice->base = strcmp(text, "strict") == 0 ? SECCOMP_BASE_STRICT : SECCOMP_BASE_DEFAULT;
    return 0;
}

int read_settings(const struct policy *policy, const struct field *map, const char *place, struct settings *settings,
                  struct error *err)
{
    settings->place = place;
    if (limits_read(MEMBER(map, "limits"), &settings->limits, err) < 0 ||
        limits_read(MEMBER(map, "max_limits"), &settings->max_limits, err) < 0)
        return -1;
    return read_seccomp(policy, MEMBER(map, "seccomp"), &settings->seccomp, err);
}

int check_defaults_fit(const struct field *map, const struct settings *const *levels, struct error *err)
{
    struct field limits = field_get(map, "limits");
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        const struct settings *const *level = levels;
        while (level[1] && !(*level)->max_limits.value[key])
            level++;
        uint64_t value = levels[0]->limits.value[key], max = (*level)->max_limits.value[key];
        if (max && value > max)
            return field_fail(MEMBER(&limits, limit_name(key)), err,
                              "%s is above the maximum of %s (%smax_limits.%s); lower it, or raise max_limits",
                              LIMIT_TEXT(key, value), LIMIT_TEXT(key, max), (*level)->place, limit_name(key));
    }
    return 0;
}

int read_one_or_more(const struct field *field, struct names *names, struct error *err)
{
    if (field_is(field, NODE_LIST) && field_count(field) == 0)
        return field_fail(field, err, "the list cannot be empty");
    if (!field_present(field) || field_is(field, NODE_LIST))
        return field_strings(field, LIST_ENTRIES_MAX, names, err);
    return field_name(field, ARENA_PUSH(field->document->arena, names->items, names->count), err);
}

int read_known_names(const struct field *field, const char *what, const struct names *known, struct names *names,
                     struct error *err)
{
    if (field_list(field, SECTION_ENTRIES_MAX, err) < 0)
        return -1;
    for (size_t i = 0, index = 0; i < field_count(field); i++) {
        struct field item = field_at(field, i);
        if (field_choice(&item, what, known, &index, err) < 0)
            return -1;
        /* Lists that are merged from anchors may overlap. */
        if (!names_contain(names, known->items[index]))
            names_add(field->document->arena, names, known->items[index]);
    }
    return 0;
}
