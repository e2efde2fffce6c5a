#include "cmd/oci/containers/driver.h"

#include <string.h>

const struct driver *driver_of(const char *backend_name)
{
    static const struct driver direct_driver = {0};
    static const struct {
        const char *backend_name;
        const struct driver *driver;
    } drivers[] = {
        {"runc", &direct_driver}, {"crun", &direct_driver},   {"runsc", &gvisor_driver},
        {"kata", &kata_driver},   {"shim", &any_shim_driver},
    };
    for (size_t i = 0; i < COUNT_OF(drivers); i++)
        if (strcmp(drivers[i].backend_name, backend_name) == 0)
            return drivers[i].driver;
    return NULL;
}
