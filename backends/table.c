#include "backends/table.h"

#include "backends/oci_cli.h"

static int probe_shim(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err)
{
    (void)arena;
    *program = NULL;
    return fail(err, ERROR_UNSUPPORTED,
                "this version of runtier cannot drive a containerd shim, which the backend %s needs; give the role "
                "another tier",
                class->backend->name);
}

/* A policy may name these, so that a tier that needs them is refused rather than unknown. */
static const struct backend kata_backend = {
    .name = "kata", .own_kernel = true, .takes_config = true, .probe = probe_shim};
static const struct backend shim_backend = {.name = "shim", .takes_config = true, .probe = probe_shim};

const struct backend *const backend_table[] = {
    &runc_backend, &crun_backend, &runsc_backend, &kata_backend, &shim_backend, NULL,
};
