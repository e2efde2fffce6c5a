#include "backends/local/shim_v2.h"

#include <unistd.h>

#include "backends/local/kata_install.h"
#include "backends/local/shim_driver.h"
#include "runtime/base/process.h"

#define SHIM_RESERVED KEYS("namespace", "address", "id", "bundle", "publish-binary", "socket")

static int check_config(const struct runtime_class *class, struct error *err)
{
    if (class->config && access(class->config, R_OK) < 0)
        return fail(err, ERROR_TIER_UNAVAILABLE, "there is no configuration %.300s; correct runtime_classes.%s.config",
                    class->config, class->name);
    return 0;
}

static int probe_shim(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err)
{
    if (!class->path || !(*program = find_program(arena, class->path)))
        return fail(err, ERROR_TIER_UNAVAILABLE,
                    "%s%.300s; set runtime_classes.%s.path to a containerd shim v2, such as containerd-shim-runc-v2",
                    class->path ? "there is no program " : "no shim is named", class->path ? class->path : "",
                    class->name);
    return check_config(class, err);
}

static int probe_kata(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err)
{
    return kata_find_shim(arena, class, program, err) < 0 ? -1 : check_config(class, err);
}

/* The shim, a hypervisor and a file server have threads of their own, and the job's processes may be on the host too.
 */
static uint64_t shim_host_tasks(uint64_t pids)
{
    return 1024 + pids;
}

const struct local_runtime kata_runtime = {
    .backend =
        {
            .name = "kata",
            .kernel = KERNEL_GUEST,
            .operations = &local_operations,
            .takes_config = true,
            .sets_limits_at_start = true,
            .writable_root = true,
            .overhead_memory = 320 << 20,
            /* runtime-rs waits 50 seconds for a QEMU that has died, and only then logs why it did. */
            .start_timeout_ms = 90000,
            .reserved_flags = SHIM_RESERVED,
            .init_limits_processes = true,
            .probe = probe_kata,
            .diagnose = kata_diagnose,
        },
    .guest_memory = UINT64_C(2) << 30,
    .host_tasks = shim_host_tasks,
    .start = start_under_shim,
};

const struct local_runtime shim_runtime = {
    .backend =
        {
            .name = "shim",
            .kernel = KERNEL_HOST,
            .operations = &local_operations,
            .takes_config = true,
            .sets_limits_at_start = true,
            .writable_root = true,
            .overhead_memory = 32 << 20,
            .reserved_flags = SHIM_RESERVED,
            .init_limits_processes = true,
            .probe = probe_shim,
        },
    .host_tasks = shim_host_tasks,
    .start = start_under_shim,
};
