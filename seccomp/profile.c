#include "seccomp/profile.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "runtime/base/field.h"
#include "runtime/base/json.h"

#if defined(__x86_64__)
#define ARCHITECTURE_NAMES KEYS("amd64", "x86_64", "SCMP_ARCH_X86_64")
#elif defined(__aarch64__)
#define ARCHITECTURE_NAMES KEYS("arm64", "aarch64", "SCMP_ARCH_AARCH64")
#else
#error "runtier supports x86-64 and arm64"
#endif

enum { RULES_MAX = 4096, CONDITIONS_MAX = 64, ERRNO_MAX = 4095 };

struct profile_parser {
    struct arena *arena;
    struct seccomp_profile *profile;
};

static void warn_once(struct profile_parser *parser, const char *warning)
{
    const char *text = arena_format(parser->arena, "%s: %s", parser->profile->name, warning);
    if (!names_contain(&parser->profile->warnings, text))
        names_add(parser->arena, &parser->profile->warnings, text);
}

/* Podman also gives the errno by name. */
static int read_errno(const struct field *number, const struct field *name, uint64_t *value, struct error *err)
{
    const char *text = NULL;
    if (field_unsigned(number, ERRNO_MAX, value, err) < 0 || field_string(name, &text, err) < 0)
        return -1;
    if (!text || text[0] != 'E')
        return text && text[0] ? field_unsigned(name, ERRNO_MAX, value, err) : 0;
    for (*value = 1; *value <= ERRNO_MAX; ++*value)
        if (strerrorname_np((int)*value) && strcmp(strerrorname_np((int)*value), text) == 0)
            return 0;
    *value = EOPNOTSUPP;
    return strcmp(text, "ENOTSUP") == 0 ? 0 : field_fail(name, err, "unknown errno \"%.40s\"", text);
}

static int read_action(struct profile_parser *parser, const struct field *field, uint64_t errno_value, uint32_t *action,
                       struct error *err)
{
    enum { ALLOW, ERRNO, KILL, KILL_THREAD, KILL_PROCESS, TRAP, TRACE, LOG, NOTIFY };
    struct names names =
        names_of(KEYS("SCMP_ACT_ALLOW", "SCMP_ACT_ERRNO", "SCMP_ACT_KILL", "SCMP_ACT_KILL_THREAD",
                      "SCMP_ACT_KILL_PROCESS", "SCMP_ACT_TRAP", "SCMP_ACT_TRACE", "SCMP_ACT_LOG", "SCMP_ACT_NOTIFY"));
    const uint32_t actions[] = {
        [ALLOW] = SCMP_ACT_ALLOW,
        [ERRNO] = SCMP_ACT_ERRNO((uint32_t)errno_value),
        [KILL] = SCMP_ACT_KILL_THREAD,
        [KILL_THREAD] = SCMP_ACT_KILL_THREAD,
        [KILL_PROCESS] = SCMP_ACT_KILL_PROCESS,
        [TRAP] = SCMP_ACT_TRAP,
        /*
         * ENOSYS is what the kernel gives when there is no tracer. A real TRACE could let the job become its own
         * tracer.
         */
        [TRACE] = SCMP_ACT_ERRNO(ENOSYS),
        [LOG] = SCMP_ACT_ALLOW,
    };
    size_t index = 0;
    if (field_require(field, err) < 0 || field_choice(field, "action", &names, &index, err) < 0)
        return -1;
    if (index == NOTIFY)
        return field_fail(field, err, "runtier has no listener for SCMP_ACT_NOTIFY; use SCMP_ACT_ERRNO");
    if (index == LOG)
        warn_once(parser, "SCMP_ACT_LOG allows a call without logging it, because gVisor cannot log");
    if (index == KILL_PROCESS)
        warn_once(parser, "under gVisor SCMP_ACT_KILL_PROCESS stops the call but ends only the calling thread");
    *action = actions[index];
    return 0;
}

static int read_condition(const struct field *entry, struct scmp_arg_cmp *condition, struct error *err)
{
    static const enum scmp_compare operators[] = {SCMP_CMP_NE, SCMP_CMP_LT, SCMP_CMP_LE,       SCMP_CMP_EQ,
                                                  SCMP_CMP_GE, SCMP_CMP_GT, SCMP_CMP_MASKED_EQ};
    struct names names = names_of(KEYS("SCMP_CMP_NE", "SCMP_CMP_LT", "SCMP_CMP_LE", "SCMP_CMP_EQ", "SCMP_CMP_GE",
                                       "SCMP_CMP_GT", "SCMP_CMP_MASKED_EQ"));
    uint64_t index = 0, value = 0, second = 0;
    size_t chosen = 0;
    if (field_map(entry, KEYS("index", "value", "valueTwo", "op", "comment"), err) < 0 ||
        field_unsigned(MEMBER(entry, "index"), SYSCALL_ARGUMENTS - 1, &index, err) < 0 ||
        field_unsigned(MEMBER(entry, "value"), UINT64_MAX, &value, err) < 0 ||
        field_unsigned(MEMBER(entry, "valueTwo"), UINT64_MAX, &second, err) < 0 ||
        field_require(MEMBER(entry, "op"), err) < 0 ||
        field_choice(MEMBER(entry, "op"), "operator", &names, &chosen, err) < 0)
        return -1;
    *condition = (struct scmp_arg_cmp){(unsigned)index, operators[chosen], value, second};
    return 0;
}

/* What an `includes` or `excludes` says about a job here. */
struct scope {
    bool names_capabilities, names_architectures, names_ours, names_kernel, kernel_is_reached;
};

static int read_scope(const struct field *field, struct scope *scope, struct error *err)
{
    struct names capabilities = {0}, architectures = {0};
    const char *kernel = NULL;
    if (field_map(field, KEYS("caps", "arches", "minKernel"), err) < 0 ||
        field_strings(MEMBER(field, "caps"), RULES_MAX, &capabilities, err) < 0 ||
        field_strings(MEMBER(field, "arches"), RULES_MAX, &architectures, err) < 0 ||
        field_string(MEMBER(field, "minKernel"), &kernel, err) < 0)
        return -1;
    struct utsname host = {0};
    uname(&host);
    *scope = (struct scope){.names_capabilities = capabilities.count > 0,
                            .names_architectures = architectures.count > 0,
                            .names_ours = false,
                            .names_kernel = kernel && kernel[0],
                            .kernel_is_reached = kernel && kernel[0] && strverscmp(host.release, kernel) >= 0};
    for (const char *const *name = ARCHITECTURE_NAMES; *name; name++)
        scope->names_ours |= names_contain(&architectures, *name);
    return 0;
}

static int read_whether_it_applies(const struct field *entry, bool *applies, struct error *err)
{
    struct scope in, out;
    if (read_scope(MEMBER(entry, "includes"), &in, err) < 0 || read_scope(MEMBER(entry, "excludes"), &out, err) < 0)
        return -1;
    *applies = !in.names_capabilities && in.names_architectures == in.names_ours &&
               in.names_kernel == in.kernel_is_reached && !out.names_ours && !out.kernel_is_reached;
    return 0;
}

static void add_rules(struct profile_parser *parser, struct seccomp_rule rule, const struct scmp_arg_cmp *conditions,
                      size_t count)
{
    struct seccomp_profile *profile = parser->profile;
    bool repeated = false;
    for (size_t i = 0; i < count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            repeated |= conditions[earlier].arg == conditions[i].arg;
    for (; !repeated && rule.condition_count < count; rule.condition_count++)
        rule.conditions[rule.condition_count] = conditions[rule.condition_count];
    if (!repeated)
        *ARENA_PUSH(parser->arena, profile->rules, profile->rule_count) = rule;
    /*
     * As in runc, a rule that tests one argument twice matches if any of its tests does. CRI-O's rule for clone has
     * seven.
     */
    for (size_t i = 0; repeated && i < count; i++)
        *ARENA_PUSH(parser->arena, profile->rules, profile->rule_count) = (struct seccomp_rule){
            .name = rule.name, .action = rule.action, .conditions = {conditions[i]}, .condition_count = 1};
}

static int read_entry(struct profile_parser *parser, const struct field *entry, struct error *err)
{
    struct field arguments = field_get(entry, "args");
    struct seccomp_rule rule = {0};
    struct scmp_arg_cmp conditions[CONDITIONS_MAX] = {0};
    struct names names = {0};
    uint64_t errno_value = EPERM;
    bool applies;
    if (field_map(entry,
                  KEYS("names", "name", "action", "args", "errnoRet", "errno", "comment", "includes", "excludes"),
                  err) < 0 ||
        field_strings(MEMBER(entry, "names"), RULES_MAX, &names, err) < 0 ||
        field_string(MEMBER(entry, "name"), &rule.name, err) < 0 ||
        read_errno(MEMBER(entry, "errnoRet"), MEMBER(entry, "errno"), &errno_value, err) < 0 ||
        read_action(parser, MEMBER(entry, "action"), errno_value, &rule.action, err) < 0 ||
        field_list(&arguments, CONDITIONS_MAX, err) < 0 || read_whether_it_applies(entry, &applies, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(&arguments); i++) {
        struct field argument = field_at(&arguments, i);
        if (read_condition(&argument, &conditions[i], err) < 0)
            return -1;
    }
    if (rule.name && rule.name[0])
        names_add(parser->arena, &names, rule.name);
    if (names.count == 0)
        return field_fail(entry, err, "list at least one system call in names");

    struct seccomp_profile *profile = parser->profile;
    for (size_t i = 0; applies && i < names.count; i++) {
        rule.name = names.items[i];
        bool known = seccomp_syscall_resolve_name(rule.name) != __NR_SCMP_ERROR;
        /* Ignoring an unknown name is safe only if the call stays denied. */
        if (!known && rule.action != SCMP_ACT_ALLOW && profile->default_action == SCMP_ACT_ALLOW)
            return field_fail(entry, err,
                              "\"%.60s\" cannot be denied, as libseccomp does not know it; correct the name, "
                              "or upgrade libseccomp",
                              rule.name);
        if (!known && rule.action != SCMP_ACT_ALLOW)
            warn_once(parser, arena_format(parser->arena,
                                           "the rule that denies \"%.60s\" does nothing, as libseccomp does not know "
                                           "that name; correct it if it is misspelled",
                                           rule.name));
        if (profile->rule_count >= RULES_MAX)
            return field_fail(entry, err, "there are more than the maximum of %d rules", RULES_MAX);
        add_rules(parser, rule, conditions, field_count(&arguments));
    }
    return 0;
}

int profile_parse(struct arena *arena, const char *name, struct buffer *text, struct seccomp_profile *profile,
                  struct error *err)
{
    const struct document document = {.name = name, .code = ERROR_INVALID_POLICY, .arena = arena};
    const struct node *tree;
    if (json_parse(arena, text, &tree, err) < 0)
        return fail_as(err, ERROR_INVALID_POLICY, "%.300s", name);

    *profile = (struct seccomp_profile){.name = name};
    struct profile_parser parser = {arena, profile};
    struct field root = field_root(&document, tree), entries = field_get(&root, "syscalls");
    uint64_t errno_value = EPERM;
    if (field_map(&root,
                  KEYS("defaultAction", "defaultErrnoRet", "defaultErrno", "architectures", "archMap", "flags",
                       "listenerPath", "listenerMetadata", "syscalls", "comment"),
                  err) < 0 ||
        read_errno(MEMBER(&root, "defaultErrnoRet"), MEMBER(&root, "defaultErrno"), &errno_value, err) < 0 ||
        read_action(&parser, MEMBER(&root, "defaultAction"), errno_value, &profile->default_action, err) < 0 ||
        field_list(&entries, RULES_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(&entries); i++) {
        struct field entry = field_at(&entries, i);
        if (read_entry(&parser, &entry, err) < 0)
            return -1;
    }
    return 0;
}
