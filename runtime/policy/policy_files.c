#include "runtime/policy/policy_files.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/base/trust.h"
#include "runtime/base/yaml.h"
#include "runtime/policy/policy_sections.h"

#define WILDCARDS "*?["
#define INCLUDED_SECTIONS "roles", "callers", "secrets", "hosts"

enum { INCLUDED_FILES_MAX = 1000 };

/* With its final slash. */
static int directory_length(const char *path)
{
    return (int)(basename(path) - path);
}

void policy_add_file(struct policy *policy, const char *name, struct bytes text)
{
    struct arena *arena = &policy->arena;
    struct policy_file file = {.text = {arena_copy(arena, text.data, text.length), text.length}};
    if (policy->file_count == 0) {
        file.path = policy->name;
        file.name = basename(policy->name);
    } else {
        file.name = arena_string(arena, name);
        int length = name[0] == '/' ? 0 : directory_length(policy->name);
        file.path = arena_format(arena, "%.*s%s", length, policy->name, name);
    }
    *ARENA_PUSH(arena, policy->files, policy->file_count) = file;
}

static void add_member(struct arena *arena, struct node *container, struct member member)
{
    *ARENA_PUSH(arena, container->members, container->count) = member;
    container->height = MAX(container->height, member.value->height + 1);
}

static struct node *new_container(struct arena *arena, enum node_kind kind)
{
    struct node *node = arena_alloc(arena, 1, sizeof(*node));
    *node = (struct node){.kind = kind, .height = 1};
    return node;
}

/* The copy shares no list or map between an anchor and its aliases, so read_host_path may change it. */
static const struct node *flattened(struct arena *arena, const struct node *node, bool is_top)
{
    if (node->kind < NODE_LIST)
        return node;
    struct node *copy = new_container(arena, node->kind);
    copy->weight = node->weight;
    for (size_t i = 0; i < node->count; i++) {
        struct member member = node->members[i];
        if (is_top && starts_with(member.key, "x-"))
            continue;
        member.value = flattened(arena, member.value, false);
        if (node->kind == NODE_MAP || member.value->kind != NODE_LIST) {
            add_member(arena, copy, member);
            continue;
        }
        for (size_t j = 0; j < member.value->count; j++)
            add_member(arena, copy, member.value->members[j]);
    }
    return copy;
}

int policy_parse_file(struct policy *policy, const struct policy_file *file, const struct node **tree,
                      struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    unsigned line;
    buffer_append(&text, file->text.data, file->text.length);
    /* JSON is tried first, because libyaml mishandles JSON's surrogate pairs and long keys. */
    bool is_json = json_parse(&policy->arena, &text, tree, err) == 0 && (*tree)->kind == NODE_MAP;
    if (!is_json && yaml_parse(&policy->arena, &text, tree, &line, err) < 0)
        return line ? fail_as(err, ERROR_INVALID_POLICY, "%s, line %u", file->path, line)
                    : fail_as(err, ERROR_INVALID_POLICY, "%s", file->path);
    if (*tree && (*tree)->kind == NODE_MAP)
        *tree = flattened(&policy->arena, *tree, true);
    return 0;
}

struct inclusion {
    struct policy *policy;
    struct names real_paths; /* of the files so far, so that none is read twice */
    size_t bytes;
};

static int include_file(struct inclusion *inclusion, const char *path, struct error *err)
{
    struct policy *policy = inclusion->policy;
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FREE char *real = realpath(path, NULL);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return fail_errno(err, "cannot read %.300s", path);
    if (!S_ISREG(status.st_mode))
        return fail(err, ERROR_INVALID_POLICY, "%.300s is not a file; write a pattern such as teams/*.yaml", path);
    if (names_contain(&inclusion->real_paths, real))
        return 0;
    names_add(&policy->arena, &inclusion->real_paths, arena_string(&policy->arena, real));
    if (policy->file_count > INCLUDED_FILES_MAX)
        return fail(err, ERROR_TOO_LARGE, "there are more than the maximum of %d files", INCLUDED_FILES_MAX);
    if (check_not_writable_by_others(path, err) < 0 || read_file(AT_FDCWD, path, POLICY_BYTES_MAX, &text, err) < 0)
        return -1;
    inclusion->bytes += text.length;
    if (inclusion->bytes > POLICY_BYTES_MAX)
        return fail(err, ERROR_TOO_LARGE, "the files are more than the maximum of %d MiB together",
                    POLICY_BYTES_MAX >> 20);
    size_t length = (size_t)directory_length(policy->path);
    policy_add_file(policy, strncmp(path, policy->path, length) == 0 ? path + length : path,
                    (struct bytes){buffer_text(&text), text.length});
    return 0;
}

/* Returns the absolute pattern. A wildcard in the name of the policy's own directory stands for itself. */
static char *absolute_pattern(struct policy *policy, const char *entry)
{
    AUTO_BUFFER struct buffer pattern = {0};
    for (int i = 0; entry[0] != '/' && i < directory_length(policy->path); i++)
        buffer_format(&pattern, "%s%c", strchr(WILDCARDS "\\", policy->path[i]) ? "\\" : "", policy->path[i]);
    buffer_add(&pattern, entry);
    return path_clean(&policy->arena, pattern.data);
}

static int include_entry(struct inclusion *inclusion, const char *entry, struct error *err)
{
    struct policy *policy = inclusion->policy;
    struct arena *arena = &policy->arena;
    int length = entry[0] == '/' ? 0 : directory_length(policy->path);
    char *fixed = arena_format(arena, "%.*s%.*s", length, policy->path, (int)strcspn(entry, WILDCARDS), entry);
    names_add(arena, &policy->include_patterns, absolute_pattern(policy, entry));
    if (!strpbrk(entry, WILDCARDS))
        return include_file(inclusion, path_clean(arena, fixed), err);

    /* Whoever can write to the directory can take a file out of the policy, even if all that remain are root's. */
    fixed[directory_length(fixed)] = '\0';
    struct names listed;
    if (list_directory(arena, AT_FDCWD, fixed, &listed) < 0)
        return fail_errno(err, "cannot list %.300s", fixed);
    if (check_not_writable_by_others(path_clean(arena, fixed), err) < 0)
        return -1;
    CLEANUP(globfree) glob_t found = {0};
    int outcome = glob(absolute_pattern(policy, entry), GLOB_ERR, NULL, &found);
    if (outcome != 0 && outcome != GLOB_NOMATCH)
        return fail_errno(err, "cannot list a directory beneath %.300s", fixed);
    if (found.gl_pathc == 0)
        names_add(arena, &policy->warnings, arena_format(arena, "include: no file matches %s", entry));
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (include_file(inclusion, found.gl_pathv[i], err) < 0)
            return -1;
    return 0;
}

int policy_read_includes(struct policy *policy, const struct field *include, struct error *err)
{
    struct inclusion inclusion = {.policy = policy, .bytes = policy->files[0].text.length};
    bool is_list = field_is(include, NODE_LIST);
    if (!field_present(include))
        return 0;
    if (is_list && field_list(include, INCLUDED_FILES_MAX, err) < 0)
        return -1;
    AUTO_FREE char *own = realpath(policy->path, NULL);
    names_add(&policy->arena, &inclusion.real_paths, arena_string(&policy->arena, own ? own : ""));
    for (size_t i = 0; i < (is_list ? field_count(include) : 1); i++) {
        struct field item = is_list ? field_at(include, i) : *include;
        const char *entry = "";
        struct error cause;
        if (field_name(&item, &entry, err) < 0)
            return -1;
        if (include_entry(&inclusion, entry, &cause) < 0)
            return field_fail(&item, err, "%s", cause.message);
    }
    return 0;
}

/* Callers are a list, whose own reader refuses a name that is given twice. */
static int merge_section(struct node *merged, const struct field *section, struct error *err)
{
    if (merged->kind == NODE_LIST ? field_list(section, SECTION_ENTRIES_MAX, err) : field_map(section, NULL, err))
        return -1;
    size_t earlier = merged->count;
    if (earlier + field_count(section) > SECTION_ENTRIES_MAX)
        return field_fail(section, err, "all files have more than the maximum of %d entries", SECTION_ENTRIES_MAX);
    int (*compare)(const char *, const char *) = strcmp(section->key, "hosts") == 0 ? strcasecmp : strcmp;
    for (size_t i = 0; i < field_count(section); i++) {
        struct member member = section->node->members[i];
        struct field entry = field_at(section, i);
        for (size_t j = 0; member.key && j < earlier; j++)
            if (compare(merged->members[j].key, member.key) == 0)
                return field_fail(&entry, err, "%.300s, line %u, has this name too; rename or remove one",
                                  merged->members[j].document->name, merged->members[j].line);
        member.document = section->document;
        add_member(section->document->arena, merged, member);
    }
    return 0;
}

static int read_included(struct policy *policy, const struct policy_file *file, struct field *root, struct error *err)
{
    const struct names allowed = names_of(KEYS("version", INCLUDED_SECTIONS));
    struct document *document = arena_alloc(&policy->arena, 1, sizeof(*document));
    const struct node *tree;
    *document = (struct document){.name = file->path, .code = ERROR_INVALID_POLICY, .arena = &policy->arena};
    if (policy_parse_file(policy, file, &tree, err) < 0)
        return -1;
    *root = field_root(document, tree);
    if (field_map(root, NULL, err) < 0 || read_version(MEMBER(root, "version"), err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(root); i++) {
        struct field member = field_at(root, i);
        if (!names_contain(&allowed, member.key))
            return field_fail(&member, err, "an included file has only roles, callers, secrets and hosts; %s",
                              SUGGEST(member.key, &allowed));
    }
    return 0;
}

static int merge_files(struct policy *policy, const struct field *root, struct node *sections, struct error *err)
{
    const struct names names = names_of(KEYS(INCLUDED_SECTIONS));
    size_t weight = 0;
    for (size_t i = 0; i < policy->file_count; i++) {
        struct field file = *root;
        if (i && read_included(policy, &policy->files[i], &file, err) < 0)
            return -1;
        weight += file.node ? file.node->weight : 0;
        if (weight > NODE_COUNT_MAX)
            return field_fail(&file, err, "all files have more than the maximum of %d values", NODE_COUNT_MAX);
        for (size_t j = 0; j < names.count; j++)
            if (merge_section(&sections[j], MEMBER(&file, names.items[j]), err) < 0)
                return -1;
    }
    return 0;
}

int policy_merge_includes(struct policy *policy, struct field *root, struct error *err)
{
    const struct names included = names_of(KEYS(INCLUDED_SECTIONS));
    struct arena *arena = &policy->arena;
    struct node *sections = arena_alloc(arena, included.count, sizeof(*sections)),
                *whole = new_container(arena, NODE_MAP);
    if (!node_get(root->node, "include"))
        return 0;
    for (size_t i = 0; i < included.count; i++)
        sections[i] =
            (struct node){.kind = strcmp(included.items[i], "callers") == 0 ? NODE_LIST : NODE_MAP, .height = 1};
    if (merge_files(policy, root, sections, err) < 0)
        return -1;
    for (size_t i = 0; i < root->node->count; i++) {
        struct member member = root->node->members[i];
        if (strcmp(member.key, "include") != 0 && !names_contain(&included, member.key))
            add_member(arena, whole, member);
    }
    for (size_t i = 0; i < included.count; i++)
        if (sections[i].count)
            add_member(arena, whole, (struct member){.key = included.items[i], .value = &sections[i]});
    root->node = whole;
    return 0;
}

/* For several files, this is the digest of what sha256sum prints for them, so that it can be checked by hand. */
struct digest policy_files_digest(const struct policy *policy)
{
    AUTO_BUFFER struct buffer listing = {0};
    if (policy->file_count == 1)
        return digest_of_bytes(policy->files[0].text);
    for (size_t i = 0; i < policy->file_count; i++)
        buffer_format(&listing, "%s  %s\n", digest_of_bytes(policy->files[i].text).hex, policy->files[i].name);
    return digest_of(listing.data, listing.length);
}
