#include "cmd/oci/bundle/container_traits.h"

#include <string.h>
#include <sys/stat.h>

#include "runtime/base/field.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"

struct trait_scan {
    struct arena *arena;
    const struct container_spec *spec;
    const struct node *process, *linux_section;
    struct traits traits;
};

static void add_trait(struct trait_scan *scan, enum trait trait, const char *what, const char *which)
{
    if (!scan->traits.evidence[trait])
        scan->traits.evidence[trait] = arena_format(scan->arena, "%s%s%.200s", what, *which ? " " : "", which);
    scan->traits.set |= UINT32_C(1) << trait;
}

static const char *any_capability(struct arena *arena, const struct node *process, const char *const *wanted)
{
    const struct node *sets = node_get(process, "capabilities");
    for (size_t i = 0; i < node_count(sets); i++) {
        struct names held = node_names(arena, sets->members[i].value);
        for (const char *const *name = wanted; *name; name++)
            if (names_contain(&held, *name))
                return *name;
    }
    return NULL;
}

const char *privileged_capability(struct arena *arena, const struct node *process)
{
    return any_capability(arena, process, KEYS("CAP_SYS_ADMIN", "CAP_SYS_MODULE", "CAP_SYS_RAWIO"));
}

static void scan_devices(struct trait_scan *scan)
{
    const struct names usual =
        names_of(KEYS("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"));
    const struct node *rules = node_find(scan->linux_section, KEYS("resources", "devices"));
    const struct node *devices = node_get(scan->linux_section, "devices");
    for (size_t i = 0; i < node_count(rules); i++) {
        const struct node *rule = rules->members[i].value;
        if (node_is_true(node_get(rule, "allow")) && node_unsigned(node_get(rule, "major"), UINT64_MAX) == UINT64_MAX &&
            strcmp(node_text(rule, "access", ""), "m") != 0)
            add_trait(scan, TRAIT_PRIVILEGED, "privileged access to every device", "");
    }
    for (size_t i = 0; i < node_count(devices); i++)
        if (!names_contain(&usual, node_text(devices->members[i].value, "path", "")))
            add_trait(scan, TRAIT_DEVICES, "the device", node_text(devices->members[i].value, "path", ""));
}

static bool is_own_namespace(struct arena *arena, const char *path, const char *file)
{
    struct stat given, own;
    return stat(path, &given) == 0 && stat(arena_format(arena, "/proc/self/ns/%s", file), &own) == 0 &&
           given.st_dev == own.st_dev && given.st_ino == own.st_ino;
}

static void scan_namespaces(struct trait_scan *scan, int sandbox_pid)
{
    static const struct {
        const char *type, *file;
        enum trait trait;
    } kinds[] = {{"network", "net", TRAIT_HOST_NETWORK},
                 {"pid", "pid", TRAIT_HOST_PID},
                 {"ipc", "ipc", TRAIT_HOST_IPC},
                 {"uts", "uts", TRAIT_HOST_UTS},
                 {"mount", "mnt", TRAIT_HOST_MOUNTS}};
    const struct node *listed = node_get(scan->linux_section, "namespaces");
    const char *of_pod = arena_format(scan->arena, "/proc/%d/ns/", sandbox_pid);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *path = NULL;
        for (size_t j = 0; j < node_count(listed); j++)
            if (strcmp(node_text(listed->members[j].value, "type", ""), kinds[i].type) == 0)
                path = node_text(listed->members[j].value, "path", "");
        if (path && (!*path || starts_with(path, of_pod)))
            continue;
        if (!path || is_own_namespace(scan->arena, path, kinds[i].file))
            add_trait(scan, kinds[i].trait, arena_format(scan->arena, "the host's %s namespace", kinds[i].type), "");
        /* An engine may prepare a network namespace for a single container, but the other kinds only for a pod. */
        else if (scan->spec->part == POD_NONE && (kinds[i].trait != TRAIT_HOST_NETWORK || starts_with(path, "/proc/")))
            add_trait(scan, TRAIT_SHARED_NAMESPACES, "another container's namespace", path);
    }
}

static void scan_mounts(struct trait_scan *scan)
{
    const struct names recursive =
        names_of(KEYS("rro", "rnosuid", "rnodev", "rnoexec", "rnosymfollow", "idmap", "ridmap"));
    const struct node *mounts = node_get(scan->spec->tree, "mounts");
    for (const char *const *key = KEYS("maskedPaths", "readonlyPaths"); *key; key++) {
        struct names paths = node_names(scan->arena, node_get(scan->linux_section, *key));
        for (size_t i = 0; i < paths.count; i++) {
            const char *path = path_clean(scan->arena, paths.items[i]);
            bool of_kernel = !path_has_dot_dot(path) && (path_is_within(path, "/proc") || path_is_within(path, "/sys"));
            add_trait(scan, of_kernel ? TRAIT_PROC_MASKS : TRAIT_PATH_MASKS, "a mask on", path);
        }
    }
    for (size_t i = 0; i < node_count(mounts); i++) {
        struct names options = node_names(scan->arena, node_get(mounts->members[i].value, "options"));
        for (size_t j = 0; j < options.count; j++)
            if (names_contain(&recursive, options.items[j]))
                add_trait(scan, TRAIT_MOUNT_ATTRIBUTES, "the mount option", options.items[j]);
        if (node_count(node_get(mounts->members[i].value, "uidMappings")))
            add_trait(scan, TRAIT_MOUNT_ATTRIBUTES, "an id-mapped mount", "");
    }
}

static void scan_process(struct trait_scan *scan)
{
    const struct names stock_profiles = names_of(KEYS("docker-default", "containers-default-*",
                                                      "cri-containerd.apparmor.d", "crio-default*", "nerdctl-default"));
    const char *capability = privileged_capability(scan->arena, scan->process);
    const char *profile = node_text(scan->process, "apparmorProfile", "");
    const char *label = node_text(scan->process, "selinuxLabel", "");
    if (capability)
        add_trait(scan, TRAIT_PRIVILEGED, "the privileged capability", capability);
    if (*profile && strcmp(profile, "unconfined") != 0)
        add_trait(scan, matches_a_pattern(&stock_profiles, profile) ? TRAIT_DEFAULT_APPARMOR : TRAIT_APPARMOR,
                  "the AppArmor profile", profile);
    if (*label)
        add_trait(scan, TRAIT_SELINUX, "the SELinux label", label);
    if (!node_is_true(node_get(scan->process, "noNewPrivileges")))
        add_trait(scan, TRAIT_SETUID, "setuid programs to work", "");
    if (any_capability(scan->arena, scan->process, KEYS("CAP_NET_RAW")))
        add_trait(scan, TRAIT_RAW_SOCKETS, "CAP_NET_RAW", "");
}

static void scan_kernel_settings(struct trait_scan *scan)
{
    const struct names stock = names_of(KEYS("net.ipv4.ping_group_range", "net.ipv4.ip_unprivileged_port_start"));
    const struct node *sysctls = node_get(scan->linux_section, "sysctl"), *rlimits = node_get(scan->process, "rlimits");
    for (size_t i = 0; i < node_count(sysctls) && sysctls->kind == NODE_MAP; i++)
        add_trait(scan, names_contain(&stock, sysctls->members[i].key) ? TRAIT_DEFAULT_SYSCTLS : TRAIT_SYSCTLS,
                  "the sysctl", sysctls->members[i].key);
    for (const char *const *key = KEYS("intelRdt", "personality", "timeOffsets", "memoryPolicy", "netDevices",
                                       "scheduler", "ioPriority", "execCPUAffinity");
         *key; key++)
        if (node_count(node_get(scan->linux_section, *key)) || node_count(node_get(scan->process, *key)))
            add_trait(scan, TRAIT_KERNEL_TUNING, *key, "");
    for (size_t i = 0; i < node_count(rlimits); i++)
        if (strcmp(node_text(rlimits->members[i].value, "type", ""), "RLIMIT_DATA") == 0 &&
            node_unsigned(node_get(rlimits->members[i].value, "soft"), 0) != UINT64_MAX)
            add_trait(scan, TRAIT_KERNEL_TUNING, "RLIMIT_DATA", "");
    for (const char *const *key = KEYS("createContainer", "startContainer"); *key; key++)
        if (node_count(node_find(scan->spec->tree, KEYS("hooks", *key))))
            add_trait(scan, TRAIT_CONTAINER_HOOKS, "a hook at", *key);
}

static void scan_limits(struct trait_scan *scan)
{
    const struct node *resources = node_get(scan->linux_section, "resources");
    if (node_unsigned(node_find(resources, KEYS("pids", "limit")), 0))
        add_trait(scan, TRAIT_PIDS_LIMIT, "a pids limit", "");
    /* The kubelet puts the sum of its containers' limits on the pod's cgroup. No other engine does. */
    if (scan->spec->part == POD_MEMBER && spec_limits_memory_or_cpu(resources))
        add_trait(scan, scan->spec->input.namespace ? TRAIT_POD_LIMITS : TRAIT_CONTAINER_LIMITS,
                  "a memory or CPU limit of its own within a pod", "");
}

struct traits traits_of(struct arena *arena, const struct container_spec *spec, int sandbox_pid)
{
    struct trait_scan scan = {.arena = arena,
                              .spec = spec,
                              .process = node_get(spec->tree, "process"),
                              .linux_section = node_get(spec->tree, "linux")};
    scan_process(&scan);
    scan_devices(&scan);
    scan_namespaces(&scan, sandbox_pid);
    scan_mounts(&scan);
    scan_kernel_settings(&scan);
    scan_limits(&scan);
    return scan.traits;
}
