#include "backends/table.h"

#include "backends/kubernetes/kubernetes.h"
#include "backends/local/oci_cli.h"
#include "backends/local/shim_v2.h"

const struct backend *const backend_table[] = {
    &runc_runtime.backend,
    &crun_runtime.backend,
    &runsc_runtime.backend,
    &kata_runtime.backend,
    &shim_runtime.backend,
    &kubernetes_backend,
    NULL,
};

int backends_sweep(const struct mount_table *mounts, const struct audit_log *audit, size_t *cleared, struct error *err)
{
    /* Backends that share their operations are next to each other in the table. */
    for (size_t i = 0; backend_table[i]; i++) {
        const struct sandbox_operations *operations = backend_table[i]->operations;
        if ((i == 0 || operations != backend_table[i - 1]->operations) &&
            operations->sweep(mounts, audit, cleared, err) < 0)
            return -1;
    }
    return 0;
}
