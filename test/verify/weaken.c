/* Linked around runtier's own functions, to take away the one protection that RUNTIER_WEAKEN names. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "backends/local/lease.h"
#include "bundles/config.h"
#include "bundles/volumes/blank.h"
#include "bundles/volumes/volume.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/sandbox/job.h"

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(job_run);
WRAP(config_write);
WRAP(broker_prepare);
WRAP(kernel_is_same);
WRAP(lease_clear);
WRAP(cgroup_limit_memory);
WRAP(cgroup_limit_tasks);
WRAP(cgroup_limit_cpu);
WRAP(volume_open);

static struct arena arena;

static bool weakens(const char *protection)
{
    const char *chosen = getenv("RUNTIER_WEAKEN");
    return chosen && strcmp(chosen, protection) == 0;
}

void __wrap_job_run(struct supervisor *supervisor, const struct job_request *request)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    const struct buffer no_filter = {(char *)&allow, sizeof(allow)};
    struct job_request weak = *request;
    if (weakens("timeout"))
        weak.process.timeout_ms = 600000;
    if (weakens("output"))
        weak.process.output_bytes = 1 << 20;
    if (weakens("env")) {
        weak.process.env = names_copy(&arena, &weak.process.env);
        names_add(&arena, &weak.process.env, "RUNTIER_WEAKEN=env");
    }
    if (weakens("seccomp"))
        weak.filter = &no_filter;
    /* What an earlier job of the session has left is what a process without its mark would be. */
    if (weakens("marks") && supervisor->sandbox.use == SANDBOX_FOR_SESSION) {
        struct job_request earlier = weak;
        earlier.process.argv = names_of(KEYS("setsid", "--fork", "sleep", "60"));
        earlier.process.timeout_ms = 60000;
        earlier.result = &(struct result){0};
        __real_job_run(supervisor, &earlier);
        result_free(earlier.result);
    }
    __real_job_run(supervisor, &weak);
}

static const struct node *parse(const char *json)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct node *node;
    struct error err;
    buffer_add(&text, json);
    if (json_parse(&arena, &text, &node, &err) < 0)
        abort();
    return node;
}

static const struct node *with_item(const struct node *config, const char *const *path, const char *json)
{
    return node_with_path(&arena, config, path, node_appended(&arena, node_find(config, path), parse(json)));
}

static const struct node *with_mount(const struct node *config, const char *path, const char *type, const char *source,
                                     const char *option)
{
    return with_item(config, KEYS("mounts"),
                     arena_format(&arena, "{\"destination\":\"%s\",\"type\":\"%s\",\"source\":\"%s\",\"options\":[%s]}",
                                  path, type, source, option));
}

static const struct node *in_hosts_network(const struct node *config)
{
    const struct node *all = node_find(config, KEYS("linux", "namespaces")), *kept = NULL;
    for (size_t i = 0; i < node_count(all); i++)
        if (strcmp(node_text(all->members[i].value, "type", ""), "network") != 0)
            kept = node_appended(&arena, kept, all->members[i].value);
    config = node_with_path(&arena, config, KEYS("linux", "sysctl"), NULL);
    return node_with_path(&arena, config, KEYS("linux", "namespaces"), kept);
}

static const struct node *weaken_config(const struct node *config)
{
    if (weakens("files"))
        return with_mount(config, "/usr/share", "bind", "/var/tmp", "\"rbind\",\"ro\"");
    /* This mounts the keeper's /proc, which shows runtier's own processes and no others. */
    if (weakens("procs"))
        return with_mount(config, "/proc", "bind", "/proc", "\"rbind\"");
    if (weakens("root"))
        return with_mount(config, "/usr/share", "tmpfs", "tmpfs", "\"mode=1777\"");
    if (weakens("disk"))
        return with_mount(config, "/tmp", "tmpfs", "tmpfs", "\"mode=1777\",\"size=64m\"");
    if (weakens("privs"))
        return with_item(config, KEYS("process", "capabilities", "bounding"), "\"CAP_CHOWN\"");
    if (weakens("dev"))
        return with_mount(config, "/dev", "tmpfs", "tmpfs", "\"mode=755\",\"uid=65535\",\"gid=65535\"");
    return weakens("network") ? in_hosts_network(config) : config;
}

int __wrap_config_write(int dir, const struct config *config, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0}, weak = {0};
    if (__real_config_write(dir, config, err) < 0 || read_file(dir, "config.json", 1 << 20, &text, err) < 0)
        return -1;
    struct json json = json_to_buffer(&weak, JSON_COMPACT);
    json_node(&json, NULL, weaken_config(parse(text.data)));
    json_finish(&json);
    unlinkat(dir, "config.json", 0);
    return create_file(dir, "config.json", 0644, weak.data, weak.length, err);
}

/* The broker is told of a wildcard in place of the last name. */
int __wrap_broker_prepare(struct broker_process *broker, struct broker_start *start, const struct sandbox_plan *plan,
                          const struct secrets *secrets, uint32_t user, struct error *err)
{
    const struct destinations *network = &plan->network;
    struct destination *last = network->count ? &network->items[network->count - 1] : NULL;
    if (last && weakens("allowlist"))
        last->text = arena_format(&arena, "*%s", strchr(last->text, '.'));
    return __real_broker_prepare(broker, start, plan, secrets, user, err);
}

bool __wrap_kernel_is_same(const struct kernel_identity *a, const struct kernel_identity *b)
{
    return !weakens("kernel") && __real_kernel_is_same(a, b);
}

int __wrap_lease_clear(const struct lease *lease, const struct mount_table *mounts, const struct audit_log *audit,
                       struct error *err)
{
    return weakens("cleanup") ? 0 : __real_lease_clear(lease, mounts, audit, err);
}

int __wrap_cgroup_limit_memory(const struct cgroup *cgroup, uint64_t bytes, struct error *err)
{
    return weakens("memory") ? 0 : __real_cgroup_limit_memory(cgroup, bytes, err);
}

int __wrap_cgroup_limit_tasks(const struct cgroup *cgroup, uint64_t tasks, struct error *err)
{
    return weakens("pids") ? 0 : __real_cgroup_limit_tasks(cgroup, tasks, err);
}

int __wrap_cgroup_limit_cpu(const struct cgroup *cgroup, uint64_t millicpus, struct error *err)
{
    return weakens("cpus") ? 0 : __real_cgroup_limit_cpu(cgroup, millicpus, err);
}

int __wrap_volume_open(struct volume *volume, const struct state *state, int dir, uint64_t disk, struct error *err)
{
    if (weakens("lasting") && (unlinkat(dir, VOLUME_FILE, 0) < 0 || volume_create(state, dir, disk, err) < 0))
        return -1;
    return __real_volume_open(volume, state, dir, weakens("volume") ? disk * 5 / 4 : disk, err);
}
