/*
 * What runtier-oci tells runtier-enter, which starts each process of an engine's container on a kernel of its own.
 * Its first argument is these settings and then the seccomp program, in hexadecimal; the command follows.
 */
#pragma once

#include <sys/resource.h>

#include "runtime/wire/frame.h"

#define ENTRY_PATH "/dev/.runtier-enter"

struct entry_settings {
    struct kernel_identity host;
    uint32_t umask;
    uint32_t limits_given; /* a bit for each resource */
    struct rlimit limits[RLIM_NLIMITS];
};
