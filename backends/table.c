#include "backends/table.h"

#include "backends/local/oci_cli.h"
#include "backends/local/shim_v2.h"

const struct backend *const backend_table[] = {
    &runc_backend, &crun_backend, &runsc_backend, &kata_backend, &shim_backend, NULL,
};
