#include "backends/local/kata_install.h"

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

/* Kata has two shims of that name, and neither can use the other's configuration. */
static const struct variant {
    const char *name, *shim, *configs[3]; /* `configs` is in the order that the shim tries them */
} runtime_rs = {"runtime-rs",
                "/opt/kata/runtime-rs/bin/" SHIM,
                {"/etc/kata-containers/runtime-rs/configuration.toml",
                 "/usr/share/defaults/kata-containers/runtime-rs/configuration.toml",
                 "/opt/kata/share/defaults/kata-containers/runtime-rs/configuration.toml"}},
  go_runtime = {"the Go runtime",
                "/opt/kata/bin/" SHIM,
                {"/etc/kata-containers/configuration.toml",
                 "/opt/kata/share/defaults/kata-containers/configuration.toml",
                 "/usr/share/defaults/kata-containers/configuration.toml"}};

static const struct variant *variant_of_config(const char *text)
{
    return strstr(text, "hypervisor_name") ? &runtime_rs : &go_runtime;
}

/* Returns the variant that the operator has configured, or else Kata's default. */
static const struct variant *preferred_variant(const struct runtime_class *class)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error ignored;
    if (class->config && read_file(AT_FDCWD, class->config, CONFIG_BYTES_MAX, &text, &ignored) == 0)
        return variant_of_config(buffer_text(&text));
    return access(go_runtime.configs[0], F_OK) == 0 && access(runtime_rs.configs[0], F_OK) < 0 ? &go_runtime
                                                                                               : &runtime_rs;
}

static const char *find_usual_shim(struct arena *arena, const struct runtime_class *class)
{
    const struct variant *preferred = preferred_variant(class);
    const char *other = preferred == &runtime_rs ? go_runtime.shim : runtime_rs.shim;
    const char *in_path = find_program(arena, SHIM), *installed = find_program(arena, preferred->shim);
    AUTO_CLOSE int linked = in_path && class->config ? open(in_path, O_PATH | O_CLOEXEC) : -1;
    if (installed && (!in_path || (linked >= 0 && is_same_file(linked, AT_FDCWD, other))))
        return installed;
    return in_path ? in_path : find_program(arena, other);
}

bool kata_is_go_shim(const char *program)
{
    AUTO_BUFFER struct buffer output = {0};
    struct error ignored;
    return run_for_output(KEYS(program, "--version"), clock_now() + CHECK_SECONDS * SECOND, &output, &ignored) == 0 &&
           !strstr(buffer_text(&output), "(Rust)");
}

/* An install often links only one of its programs into PATH, so the directory of the link's target is searched too. */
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
    if (!class->path && (*program = find_usual_shim(arena, class)))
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

static const char *find_config(const struct runtime_class *class, const struct variant *variant)
{
    for (size_t i = 0; !class->config && i < COUNT_OF(variant->configs); i++)
        if (access(variant->configs[i], R_OK) == 0)
            return variant->configs[i];
    return class->config;
}

static void run_kata_check(struct arena *arena, const struct runtime_class *class, const char *shim,
                           struct names *lacks)
{
    AUTO_BUFFER struct buffer output = {0};
    struct error err;
    const char *tool = shim ? find_beside(arena, shim, TOOL) : NULL;
    if (!tool &&
        !(tool = find_program(arena, class->path && strcmp(basename(class->path), TOOL) == 0 ? class->path : TOOL)))
        return;
    const char *const *command = class->config ? KEYS(tool, "--config", class->config, "check", "--no-network-checks")
                                               : KEYS(tool, "check", "--no-network-checks");
    if (run_for_output(command, clock_now() + CHECK_SECONDS * SECOND, &output, &err) == 0)
        return;
    for (size_t i = 0; i < output.length; i++)
        if (output.data[i] == '\n')
            output.data[i] = ' ';
    names_add(arena, lacks, arena_format(arena, "`" TOOL " check`: %.600s", output.length ? output.data : err.message));
}

void kata_diagnose(struct arena *arena, const struct runtime_class *class, struct names *lacks)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error err;
    const char *shim;
    const struct variant *variant;
    if (kata_find_shim(arena, class, &shim, &err) < 0)
        variant = preferred_variant(class);
    else
        variant = kata_is_go_shim(shim) ? &go_runtime : &runtime_rs;
    const char *config = find_config(class, variant);
    if (!config)
        names_add(arena, lacks,
                  arena_format(arena,
                               "configuration: %s has neither %s nor a default one; set runtime_classes.%s.config",
                               variant->name, variant->configs[0], class->name));
    else if (read_file(AT_FDCWD, config, CONFIG_BYTES_MAX, &text, &err) < 0)
        names_add(arena, lacks, arena_format(arena, "configuration: %s", err.message));
    else if (variant_of_config(buffer_text(&text)) != variant)
        names_add(
            arena, lacks,
            arena_format(
                arena,
                "configuration: %.300s is for %s, but the shim is %s; correct runtime_classes.%s.config or its path",
                config, variant_of_config(buffer_text(&text))->name, variant->name, class->name));
    check_device(arena, "/dev/kvm", "KVM",
                 "turn on virtualization, nested if this is a VM, and load kvm_intel or kvm_amd", lacks);
    /* The other hypervisors bring their own vsock. */
    if (!text.length || strstr(text.data, "[hypervisor.qemu]"))
        check_device(arena, "/dev/vhost-vsock", "vhost-vsock", "QEMU needs it, so run `modprobe vhost_vsock`", lacks);
    if (text.length && strstr(text.data, "[hypervisor.firecracker]"))
        names_add(arena, lacks,
                  "configuration: Firecracker cannot share a folder with its guest; use another hypervisor");
    /* kata-runtime belongs to the Go runtime, and would reject the configuration of runtime-rs. */
    if (variant == &go_runtime)
        run_kata_check(arena, class, shim, lacks);
}
