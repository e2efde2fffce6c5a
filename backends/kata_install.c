#include "backends/kata_install.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"

#define SHIM "containerd-shim-kata-v2"
#define TOOL "kata-runtime"

enum { CHECK_SECONDS = 20, CONFIG_BYTES_MAX = 1 << 20 };

static const char *const usual_shims[] = {SHIM, "/opt/kata/bin/" SHIM, "/opt/kata/runtime-rs/bin/" SHIM};

/* Where the Go shim looks, and then where runtime-rs does. */
static const char *const usual_configs[] = {
    "/etc/kata-containers/configuration.toml",
    "/opt/kata/share/defaults/kata-containers/configuration.toml",
    "/usr/share/defaults/kata-containers/configuration.toml",
    "/etc/kata-containers/runtime-rs/configuration.toml",
    "/opt/kata/share/defaults/kata-containers/runtime-rs/configuration.toml",
};

/* Installs often link only one of their programs into PATH, so the place that a link leads to counts too. */
static const char *find_beside(struct arena *arena, const char *program, const char *name)
{
    AUTO_FREE char *real = realpath(program, NULL);
    for (const char *const *place = KEYS(program, real); *place; place++) {
        int directory = (int)(basename(*place) - *place);
        const char *found = find_program(arena, arena_format(arena, "%.*s%s", directory, *place, name));
        if (found)
            return found;
    }
    return NULL;
}

int kata_find_shim(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err)
{
    *program = NULL;
    for (size_t i = 0; !class->path && i < COUNT_OF(usual_shims); i++)
        if ((*program = find_program(arena, usual_shims[i])))
            return 0;
    if (!class->path)
        return fail(err, ERROR_TIER_UNAVAILABLE,
                    "Kata's shim, " SHIM ", is neither in PATH nor in /opt/kata; install Kata Containers, or set "
                    "runtime_classes.%s.path",
                    class->name);
    const char *named = find_program(arena, class->path);
    if (!named)
        return fail(err, ERROR_TIER_UNAVAILABLE, "there is no program %.300s; correct runtime_classes.%s.path",
                    class->path, class->name);
    if (!(*program = strcmp(basename(named), TOOL) == 0 ? find_beside(arena, named, SHIM) : named))
        return fail(err, ERROR_TIER_UNAVAILABLE,
                    "%.300s has not run containers since Kata 2.0, and " SHIM ", which does, is not beside it; set "
                    "runtime_classes.%s.path to that shim",
                    named, class->name);
    return 0;
}

static void check_device(struct arena *arena, const char *path, const char *what, const char *fix, struct names *lacks)
{
    AUTO_CLOSE int device = open(path, O_RDWR | O_CLOEXEC);
    if (device < 0)
        names_add(arena, lacks, arena_format(arena, "%s: cannot open %s (%s); %s", what, path, strerror(errno), fix));
}

static const char *find_config(const struct runtime_class *class)
{
    for (size_t i = 0; !class->config && i < COUNT_OF(usual_configs); i++)
        if (access(usual_configs[i], R_OK) == 0)
            return usual_configs[i];
    return class->config;
}

static void ask_kata(struct arena *arena, const struct runtime_class *class, struct names *lacks)
{
    AUTO_BUFFER struct buffer said = {0};
    struct error err;
    const char *shim, *tool = kata_find_shim(arena, class, &shim, &err) == 0 ? find_beside(arena, shim, TOOL) : NULL;
    if (!tool &&
        !(tool = find_program(arena, class->path && strcmp(basename(class->path), TOOL) == 0 ? class->path : TOOL)))
        return;
    const char *const *command = class->config ? KEYS(tool, "--config", class->config, "check", "--no-network-checks")
                                               : KEYS(tool, "check", "--no-network-checks");
    if (run_for_output(command, clock_now() + CHECK_SECONDS * SECOND, &said, &err) == 0)
        return;
    for (size_t i = 0; i < said.length; i++)
        if (said.data[i] == '\n')
            said.data[i] = ' ';
    names_add(arena, lacks, arena_format(arena, "`" TOOL " check`: %.600s", said.length ? said.data : err.message));
}

void kata_diagnose(struct arena *arena, const struct runtime_class *class, struct names *lacks)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error err;
    const char *config = find_config(class);
    if (!config)
        names_add(arena, lacks,
                  arena_format(arena,
                               "configuration: there is no configuration.toml in /etc/kata-containers or among Kata's "
                               "defaults; set runtime_classes.%s.config",
                               class->name));
    else if (read_file(AT_FDCWD, config, CONFIG_BYTES_MAX, &text, &err) < 0)
        names_add(arena, lacks, arena_format(arena, "configuration: %s", err.message));
    check_device(arena, "/dev/kvm", "KVM",
                 "turn on virtualization, nested if this is a VM, and load kvm_intel or kvm_amd", lacks);
    /* The other hypervisors bring their own vsock. */
    if (!text.length || strstr(text.data, "[hypervisor.qemu]"))
        check_device(arena, "/dev/vhost-vsock", "vhost-vsock", "QEMU needs it, so run `modprobe vhost_vsock`", lacks);
    if (text.length && strstr(text.data, "[hypervisor.firecracker]"))
        names_add(arena, lacks,
                  "configuration: Firecracker cannot share a folder with its guest; use another hypervisor");
    ask_kata(arena, class, lacks);
}
