#include "cmd/oci/containers/limit_update.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"

enum { RESOURCES_BYTES_MAX = 1 << 20 };

static const struct limit_flag {
    const char *name, *group, *key;
    enum { WHOLE_NUMBER, BYTES, TEXT } kind;
} limit_flags[] = {
    {"blkio-weight", "blockIO", "weight"},
    {"cpu-period", "cpu", "period"},
    {"cpu-quota", "cpu", "quota"},
    {"cpu-burst", "cpu", "burst"},
    {"cpu-share", "cpu", "shares"},
    {"cpu-rt-period", "cpu", "realtimePeriod"},
    {"cpu-rt-runtime", "cpu", "realtimeRuntime"},
    {"cpu-idle", "cpu", "idle"},
    {"cpuset-cpus", "cpu", "cpus", TEXT},
    {"cpuset-mems", "cpu", "mems", TEXT},
    {"memory", "memory", "limit", BYTES},
    {"memory-reservation", "memory", "reservation", BYTES},
    {"memory-swap", "memory", "swap", BYTES},
    {"pids-limit", "pids", "limit"},
};

/* runc reads 1k, 1kb and 1KiB alike, as 1024. Returns 0 if the suffix is not a unit. */
static double unit_of(const char *suffix)
{
    static const char prefixes[] = "kmgtp";
    const char *prefix = *suffix ? strchr(prefixes, tolower((unsigned char)*suffix)) : NULL;
    const char *rest = prefix ? suffix + 1 : suffix;
    if (*rest && strcasecmp(rest, "b") != 0 && (!prefix || strcasecmp(rest, "ib") != 0))
        return 0;
    return prefix ? (double)(UINT64_C(1) << 10 * (prefix - prefixes + 1)) : 1;
}

static int read_number(struct arena *arena, const struct limit_flag *flag, const char *text, const struct node **value,
                       struct error *err)
{
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    bool valid = end != text && !*end && !errno && number >= -1;
    if (!valid && flag->kind == BYTES && isdigit((unsigned char)*text)) {
        double amount = strtod(text, &end), bytes = amount * unit_of(end);
        valid = unit_of(end) > 0 && bytes < 0x1p63;
        number = valid ? (long long)bytes : 0;
    }
    if (!valid)
        return fail(err, ERROR_INVALID_REQUEST, "invalid value for %s: \"%.100s\"; give %s, or -1 for no limit",
                    flag->name, text, flag->kind == BYTES ? "a size such as 512m" : "a whole number");
    struct node *node = arena_alloc(arena, 1, sizeof(*node));
    *node = (struct node){NODE_NUMBER, .text = arena_format(arena, "%lld", number)};
    node->length = strlen(node->text);
    *value = node;
    return 0;
}

static int read_resources(struct arena *arena, const char *path, const struct node **resources, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if ((strcmp(path, "-") == 0 ? read_fd(STDIN_FILENO, "stdin", RESOURCES_BYTES_MAX, &text, err)
                                : read_file(AT_FDCWD, path, RESOURCES_BYTES_MAX, &text, err)) < 0 ||
        json_parse(arena, &text, resources, err) < 0)
        return fail_within(err, "--resources");
    if ((*resources)->kind != NODE_MAP)
        return fail(err, ERROR_INVALID_REQUEST, "--resources: give a JSON object, like config.json's linux.resources");
    return 0;
}

int limit_update_read(const struct command_line *cmdline, const struct node **resources, struct error *err)
{
    struct arena *arena = cmdline->arena;
    const char *path = flag_value(&cmdline->flags, "resources", "");
    if (*path)
        return read_resources(arena, path, resources, err);
    for (const char *const *name = KEYS("l3-cache-schema", "mem-bw-schema"); *name; name++)
        if (*flag_value(&cmdline->flags, *name, ""))
            return fail(err, ERROR_UNSUPPORTED, "only runc and crun can honour --%s; leave it out", *name);
    static const struct node no_change = {NODE_MAP};
    *resources = &no_change;
    for (const struct limit_flag *flag = limit_flags; flag < limit_flags + COUNT_OF(limit_flags); flag++) {
        const char *text = flag_value(&cmdline->flags, flag->name, "");
        const struct node *value = node_of_text(arena, text);
        if (!*text)
            continue;
        if (flag->kind != TEXT && read_number(arena, flag, text, &value, err) < 0)
            return -1;
        *resources = node_with_path(arena, *resources, KEYS(flag->group, flag->key), value);
    }
    return 0;
}
