#include "backends/table.h"

#include "backends/oci_cli.h"
#include "backends/shim_v2.h"

const struct backend *const backend_table[] = {
    &runc_backend, &crun_backend, &runsc_backend, &kata_backend, &shim_backend, NULL,
};
