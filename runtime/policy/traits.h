/*
 * A trait is something that an engine's bundle may ask for and that a policy may allow or refuse. A set of traits has
 * bit `1 << trait` for each.
 */
#pragma once

#include <stdint.h>

enum trait {
    /* Access to the host, which a class may `allow` */
    TRAIT_PRIVILEGED,
    TRAIT_HOST_NETWORK,
    TRAIT_HOST_PID,
    TRAIT_HOST_IPC,
    TRAIT_HOST_UTS,
    TRAIT_HOST_MOUNTS,

    /* Differences from runc, which a class may `accept`. Stock bundles have these: */
    TRAIT_PROC_MASKS,
    TRAIT_DEFAULT_APPARMOR,
    TRAIT_DEFAULT_SYSCTLS,
    TRAIT_SETUID,
    TRAIT_RAW_SOCKETS,
    TRAIT_POD_LIMITS,
    TRAIT_PIDS_LIMIT,
    /* and not these: */
    TRAIT_PATH_MASKS,
    TRAIT_APPARMOR,
    TRAIT_SELINUX,
    TRAIT_SYSCTLS,
    TRAIT_DEVICES,
    TRAIT_CONTAINER_LIMITS,
    TRAIT_CONTAINER_HOOKS,
    TRAIT_SHARED_NAMESPACES,
    TRAIT_MOUNT_ATTRIBUTES,
    TRAIT_KERNEL_TUNING,
    TRAIT_COUNT,
};

#define TRAIT(name) (UINT32_C(1) << TRAIT_##name)
#define HOST_ACCESS_TRAITS (TRAIT(PROC_MASKS) - 1)
#define DIFFERENCE_TRAITS (TRAIT(COUNT) - TRAIT(PROC_MASKS))
#define STOCK_TRAITS (TRAIT(PATH_MASKS) - TRAIT(PROC_MASKS))

/* Returns the name that a policy uses for the trait. */
const char *trait_name(enum trait trait);
