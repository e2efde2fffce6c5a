#include "bundles/config.h"

#include <inttypes.h>
#include <string.h>

#include "bundles/host_ids.h"
#include "bundles/image.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

#define READ_ONLY_BIND "bind", "ro", "nosuid", "nodev", "noexec"
#define OWNED_DIRECTORY "tmpfs", 0755, .for_job = true, .is_owned = true, .options = {"nosuid", "nodev", "mode=755"}

/* runc 1.1 gives a tmpfs the mode of its mount point, so the mode is set on both. */
const struct standard_mount standard_mounts[] = {
    {"/proc", "proc", 0755, .options = {"nosuid", "noexec", "nodev"}},
    /* Only the init writes to /dev. Its size has room for the largest code that a request can bring. */
    {"/dev", "tmpfs", 0755, .options = {"nosuid", "strictatime", "mode=755", "size=272m"}},
    {"/dev/pts", "devpts", .nested = true,
     .options = {"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"}},
    {"/dev/shm", "tmpfs", 01777, .nested = true, .for_job = true,
     .options = {"nosuid", "nodev", "noexec", "mode=1777"}},
    /* These four are bind mounts of the generated limit files that have the same paths. */
    {"/sys", "bind", 0755, .options = {READ_ONLY_BIND}},
    {"/proc/cpuinfo", "bind", .is_file = true, .options = {READ_ONLY_BIND}},
    {"/proc/meminfo", "bind", .is_file = true, .options = {READ_ONLY_BIND}},
    {"/proc/stat", "bind", .is_file = true, .options = {READ_ONLY_BIND}},
    {"/tmp", "tmpfs", 01777, .for_job = true, .options = {"nosuid", "nodev", "mode=1777"}},
    {SANDBOX_WORKSPACE, OWNED_DIRECTORY},
    {0},
};

static void write_list(struct json *json, const char *key, const char *const *items)
{
    struct names names = names_of(items);
    json_strings(json, key, &names);
}

/* The init drops SETPCAP once it has emptied its bounding set, and SYS_ADMIN once it has made gVisor count tasks. */
static struct names init_capabilities(struct arena *arena, const struct launch *launch)
{
    struct names names = names_of(KEYS("CAP_KILL", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID"));
    names = names_copy(arena, &names);
    const char *const *more = KEYS("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_SYS_RESOURCE",
                                   launch->class->backend->kernel == KERNEL_USERSPACE ? "CAP_SYS_ADMIN" : NULL);
    for (; launch->image->user.is_nested && *more; more++)
        names_add(arena, &names, *more);
    return names;
}

static void write_process(struct json *json, const struct config *config)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct image_user *user = &config->launch->image->user;
    struct names args = {0}, capabilities = init_capabilities(&arena, config->launch);
    names_add(&arena, &args, SANDBOX_INIT);
    if (user->is_nested)
        names_add(&arena, &args,
                  arena_format(&arena, SANDBOX_ACCOUNT_FLAG "%s", account_ids_format(&arena, &user->account.ids)));
    if (config->standalone)
        names_add(&arena, &args, SANDBOX_JOB_FILE);
    json_object(json, "process");
    json_bool(json, "terminal", false);
    json_object(json, "user");
    json_integer(json, "uid", 0);
    json_integer(json, "gid", 0);
    json_object_end(json);
    json_strings(json, "args", &args);
    write_list(json, "env", KEYS("PATH=/usr/bin", "HOME=/"));
    json_string(json, "cwd", "/");
    json_object(json, "capabilities");
    for (const char *const *set = KEYS("bounding", "effective", "permitted"); *set; set++)
        json_strings(json, *set, &capabilities);
    json_object_end(json);
    json_bool(json, "noNewPrivileges", true);
    json_object_end(json);
}

static void write_mount(struct json *json, const struct config_mount *mount)
{
    json_object(json, NULL);
    json_string(json, "destination", mount->path);
    json_string(json, "type", mount->type);
    json_string(json, "source", mount->source);
    json_strings(json, "options", &mount->options);
    json_object_end(json);
}

static void add_job_options(struct arena *arena, const struct launch *launch, bool is_owned, struct names *options)
{
    const struct image_user *user = &launch->image->user;
    names_add(arena, options, arena_format(arena, "size=%" PRIu64, launch->plan->limits.value[LIMIT_DISK]));
    if (!is_owned && !user->is_nested)
        return;
    names_add(arena, options, arena_format(arena, "uid=%u", id_outside_job(is_owned ? user->account.ids.uid : 0)));
    names_add(arena, options, arena_format(arena, "gid=%u", id_outside_job(is_owned ? user->account.ids.gid : 0)));
}

static void write_standard_mount(struct json *json, const struct config *config, const struct standard_mount *own)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct launch *launch = config->launch;
    /* gVisor is told its memory size when it starts, and each bind mount makes that start slower. */
    if (strcmp(own->path, "/proc/meminfo") == 0 && launch->class->backend->kernel == KERNEL_USERSPACE &&
        !launch->limits_may_change && !config->standalone)
        return;
    struct config_mount mount = {.path = own->path, .type = own->type, .source = own->type, .options = {0}};
    /* A virtual machine reaches the files through the links that guest_share has made. */
    if (strcmp(own->type, "bind") == 0)
        mount.source = arena_format(&arena, "%s%c%s", config->limit_files,
                                    launch->class->backend->kernel == KERNEL_GUEST ? '-' : '/', own->path + 1);
    for (const char *const *option = own->options; *option; option++)
        names_add(&arena, &mount.options, *option);
    if (own->for_job)
        add_job_options(&arena, launch, own->is_owned, &mount.options);
    /* Kata replaces a mount of exactly this name with one of its own, and loses the size. */
    if (launch->class->backend->kernel == KERNEL_GUEST && strcmp(own->path, "/dev/shm") == 0)
        mount.path = "/dev/shm/";
    for (size_t i = 0; i < config->job_directory_count; i++)
        if (strcmp(config->job_directories[i].path, own->path) == 0)
            mount = config->job_directories[i];
    write_mount(json, &mount);
}

static void write_mounts(struct json *json, const struct config *config)
{
    const struct standard_mount home = {config->launch->image->user.home_mount, OWNED_DIRECTORY};
    json_list(json, "mounts");
    for (const struct standard_mount *own = standard_mounts; own->path; own++)
        write_standard_mount(json, config, own);
    if (home.path)
        write_standard_mount(json, config, &home);
    for (size_t i = 0; i < config->mount_count; i++)
        write_mount(json, &config->mounts[i]);
    json_list_end(json);
}

static void write_mapping(struct json *json, uint32_t inside, uint32_t host, uint32_t size)
{
    json_object(json, NULL);
    json_integer(json, "containerID", inside);
    json_integer(json, "hostID", host);
    json_integer(json, "size", size);
    json_object_end(json);
}

static void write_mappings(struct json *json, const char *key, uint32_t first_host_id, const struct extra_ids *extra)
{
    json_list(json, key);
    write_mapping(json, 0, first_host_id, host_ids_per_block());
    for (size_t i = 0; i < extra->count; i++)
        write_mapping(json, SANDBOX_ID_COUNT + (uint32_t)i, extra->ids[i], 1);
    json_list_end(json);
}

/* A CPU or task limit of 0 is left out. */
static void write_resources(struct json *json, struct host_limits limits)
{
    json_object(json, "resources");
    json_object(json, "memory");
    json_integer(json, "limit", (int64_t)limits.memory_bytes);
    json_integer(json, "swap", (int64_t)limits.memory_bytes);
    json_object_end(json);
    if (limits.millicpus) {
        json_object(json, "cpu");
        json_integer(json, "quota", (int64_t)(limits.millicpus * CGROUP_CPU_PERIOD_US / 1000));
        json_integer(json, "period", CGROUP_CPU_PERIOD_US);
        json_object_end(json);
    }
    if (limits.tasks) {
        json_object(json, "pids");
        json_integer(json, "limit", (int64_t)limits.tasks);
        json_object_end(json);
    }
    json_object_end(json);
}

/*
 * Returns the limits for the job and the init alone, inside a shim's sandbox. The CPU quota is enforced on the host;
 * the one here only sets the number of a guest's CPUs.
 */
static struct host_limits inner_limits(const struct launch *launch)
{
    const uint64_t init_bytes = 2 << 20, *wanted = launch->plan->limits.value;
    uint64_t whole_cpus = launch->class->backend->kernel == KERNEL_GUEST ? (wanted[LIMIT_CPUS] + 999) / 1000 : 0;
    return (struct host_limits){wanted[LIMIT_MEMORY] + init_bytes, whole_cpus * 1000};
}

/*
 * Kata's runtime-rs makes the VM of a single container just 32 MiB larger than its limit, which leaves no room for a
 * kernel. So the container is marked as a pod's sandbox, which may state the VM's size separately.
 */
static void write_guest_size(struct json *json, struct host_limits limits)
{
    AUTO_FREE char *memory = xformat("%" PRIu64, guest_size_for(limits.memory_bytes));
    AUTO_FREE char *quota = xformat("%" PRIu64, limits.millicpus * CGROUP_CPU_PERIOD_US / 1000);
    AUTO_FREE char *period = xformat("%d", CGROUP_CPU_PERIOD_US);
    json_string(json, "io.kubernetes.cri.container-type", "sandbox");
    json_string(json, "io.kubernetes.cri.sandbox-memory", memory);
    json_string(json, "io.kubernetes.cri.sandbox-cpu-quota", quota);
    json_string(json, "io.kubernetes.cri.sandbox-cpu-period", period);
}

static void write_guest_annotations(struct json *json, const struct launch *launch)
{
    json_object(json, "annotations");
    write_guest_size(json, inner_limits(launch));
    /* Otherwise runtime-rs holds the start for five seconds, in case Docker is about to add an interface. */
    if (!launch->network_namespace)
        json_string(json, "io.katacontainers.config.runtime.internetworking_model", "none");
    json_object_end(json);
}

static void write_linux_settings(struct json *json, const struct launch *launch)
{
    /*
     * The other paths that engines mask or protect are closed to everyone but the host's root, and no process in the
     * sandbox is that user.
     */
    write_list(json, "maskedPaths",
               KEYS("/proc/acpi", "/proc/asound", "/proc/cmdline", "/proc/interrupts", "/proc/keys",
                    "/proc/latency_stats", "/proc/sched_debug", "/proc/scsi"));
    if (launch->network_namespace)
        return;
    /* This applies only to the sandbox's own network namespace. gVisor and Docker also let anyone bind a low port. */
    json_object(json, "sysctl");
    json_string(json, "net.ipv4.ip_unprivileged_port_start", "0");
    json_object_end(json);
}

static void write_linux(struct json *json, const struct config *config)
{
    const struct launch *launch = config->launch;
    json_object(json, "linux");
    /* A virtual machine's ids are already separate from the host's. */
    bool maps_ids = launch->class->backend->kernel != KERNEL_GUEST;
    json_list(json, "namespaces");
    for (const char *const *type = KEYS("pid", "network", "ipc", "uts", "mount", "cgroup", maps_ids ? "user" : NULL);
         *type; type++) {
        json_object(json, NULL);
        json_string(json, "type", *type);
        if (launch->network_namespace && strcmp(*type, "network") == 0)
            json_string(json, "path", launch->network_namespace);
        json_object_end(json);
    }
    json_list_end(json);
    if (maps_ids) {
        write_mappings(json, "uidMappings", launch->first_host_id, &config->extra_uids);
        write_mappings(json, "gidMappings", launch->first_host_id, &config->extra_gids);
    }
    if (launch->remounts)
        json_string(json, "rootfsPropagation", "rslave");
    if (launch->cgroup_path)
        json_string(json, "cgroupsPath", launch->cgroup_path);
    if (config->standalone)
        write_resources(json, launch->host_limits);
    else if (launch->class->backend->sets_limits_at_start)
        write_resources(json, inner_limits(launch));
    if (launch->class->backend->kernel != KERNEL_USERSPACE)
        write_linux_settings(json, launch);
    json_object_end(json);
}

int config_write(int dir, const struct config *config, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct json json = json_to_buffer(&text, config->standalone ? JSON_INDENTED : JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "ociVersion", "1.0.2");
    write_process(&json, config);
    json_object(&json, "root");
    json_string(&json, "path", "rootfs");
    json_bool(&json, "readonly", !config->launch->plan->role->writable_root);
    json_object_end(&json);
    json_string(&json, "hostname", SANDBOX_HOSTNAME);
    write_mounts(&json, config);
    write_linux(&json, config);
    if (config->launch->class->backend->kernel == KERNEL_GUEST)
        write_guest_annotations(&json, config->launch);
    json_object_end(&json);
    json_finish(&json);
    return create_file(dir, "config.json", 0644, text.data, text.length, err);
}
