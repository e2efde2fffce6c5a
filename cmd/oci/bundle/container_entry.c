#include "cmd/oci/bundle/container_entry.h"

#include <linux/filter.h>
#include <nettle/base16.h>
#include <unistd.h>

#include "runtime/base/field.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/process.h"
#include "runtime/wire/entry.h"
#include "seccomp/profile.h"

static void limit_to(struct entry_settings *settings, long resource, uint64_t soft, uint64_t hard)
{
    struct rlimit *limit = &settings->limits[resource];
    bool first = !(settings->limits_given >> resource & 1);
    limit->rlim_cur = first || soft < limit->rlim_cur ? soft : limit->rlim_cur;
    limit->rlim_max = first || hard < limit->rlim_max ? hard : limit->rlim_max;
    settings->limits_given |= UINT32_C(1) << resource;
}

static void read_limits(const struct node *rlimits, struct entry_settings *settings)
{
    /* The index of each name is the kernel's number for that resource. */
    const struct names resources =
        names_of(KEYS("RLIMIT_CPU", "RLIMIT_FSIZE", "RLIMIT_DATA", "RLIMIT_STACK", "RLIMIT_CORE", "RLIMIT_RSS",
                      "RLIMIT_NPROC", "RLIMIT_NOFILE", "RLIMIT_MEMLOCK", "RLIMIT_AS", "RLIMIT_LOCKS",
                      "RLIMIT_SIGPENDING", "RLIMIT_MSGQUEUE", "RLIMIT_NICE", "RLIMIT_RTPRIO", "RLIMIT_RTTIME"));
    for (size_t i = 0; i < node_count(rlimits); i++) {
        const struct node *entry = rlimits->members[i].value;
        long resource = names_find(&resources, node_text(entry, "type", ""));
        if (resource >= 0)
            limit_to(settings, resource, node_unsigned(node_get(entry, "soft"), 0),
                     node_unsigned(node_get(entry, "hard"), 0));
    }
}

static int append_filter(struct arena *arena, const struct node *seccomp, struct buffer *out, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0}, program = {0};
    struct seccomp_profile profile;
    if (!*node_text(seccomp, "defaultAction", "") && !node_count(node_get(seccomp, "syscalls")))
        return 0;
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    json_node(&json, NULL, seccomp);
    json_finish(&json);
    if (profile_parse(arena, "linux.seccomp", &text, &profile, err) < 0 || profile_compile(&profile, &program, err) < 0)
        return fail_as(err, ERROR_INVALID_REQUEST, "config.json");
    if (program.length > BPF_MAXINSNS * sizeof(struct sock_filter))
        return fail(err, ERROR_TOO_LARGE, "config.json: linux.seccomp is too long for the kernel; use fewer rules");
    buffer_append(out, program.data, program.length);
    return 0;
}

const struct node *entry_wrap_process(struct arena *arena, const struct node *process, const char *settings)
{
    struct names words = {0}, command = node_names(arena, node_get(process, "args"));
    names_add(arena, &words, ENTRY_PATH);
    names_add(arena, &words, settings);
    for (size_t i = 0; i < command.count; i++)
        names_add(arena, &words, command.items[i]);
    return node_with(arena, process, "args", node_of_names(arena, &words));
}

int entry_install(struct arena *arena, const struct node **tree, uint64_t processes, const char **settings,
                  struct error *err)
{
    const struct node *process = node_get(*tree, "process");
    const char *helper = helper_path(arena, "runtier-enter");
    if (access(helper, X_OK) < 0)
        return fail_errno(err, "runtier is not fully installed: %.300s", helper);

    AUTO_BUFFER struct buffer bytes = {0};
    struct entry_settings head = {.umask = node_unsigned(node_find(process, KEYS("user", "umask")), 022) & 0777};
    kernel_identify(&head.host);
    read_limits(node_get(process, "rlimits"), &head);
    if (processes)
        limit_to(&head, RLIMIT_NPROC, processes, processes);
    buffer_append(&bytes, &head, sizeof(head));
    if (append_filter(arena, node_find(*tree, KEYS("linux", "seccomp")), &bytes, err) < 0)
        return -1;
    char *hex = arena_alloc(arena, BASE16_ENCODE_LENGTH(bytes.length) + 1, 1);
    base16_encode_update(hex, bytes.length, (const uint8_t *)bytes.data);
    *settings = hex;

    const struct names options = names_of(KEYS("bind", "ro", "nosuid", "nodev"));
    const struct node *mount = node_with(arena, NULL, "destination", node_of_text(arena, ENTRY_PATH));
    mount = node_with(arena, mount, "type", node_of_text(arena, "bind"));
    mount = node_with(arena, mount, "source", node_of_text(arena, helper));
    mount = node_with(arena, mount, "options", node_of_names(arena, &options));
    *tree = node_with(arena, *tree, "mounts", node_appended(arena, node_get(*tree, "mounts"), mount));
    *tree = node_with(arena, *tree, "process", entry_wrap_process(arena, process, hex));
    *tree = node_with_path(arena, *tree, KEYS("linux", "seccomp"), NULL);
    return 0;
}

void entry_frame_input(struct arena *arena, const struct node **tree, const char **settings)
{
    struct names words = node_names(arena, node_find(*tree, KEYS("process", "args")));
    words.items[1] = *settings = arena_format(arena, ENTRY_FRAMED_INPUT "%s", *settings);
    *tree = node_with_path(arena, *tree, KEYS("process", "args"), node_of_names(arena, &words));
}
