/*
 * What runtier-oci tells runtier-enter, which starts each process of an engine's container on a kernel of its own.
 * Its first argument is these settings and then the seccomp program, in hexadecimal; the command follows.
 */
#pragma once

#include <stdint.h>
#include <sys/resource.h>

#include "runtime/wire/kernel.h"

#define ENTRY_PATH "/dev/.runtier-enter"

/*
 * Kata's Go shim stops copying a process's output once it is told that stdin has ended, so the end must be sent as
 * data. With this before the first argument, a stdin that is no terminal starts with one of the two bytes below. Input
 * then follows in pieces, each after its length as a uint16_t, up to a length of 0.
 */
#define ENTRY_FRAMED_INPUT "+"
enum { ENTRY_NO_INPUT = 'N', ENTRY_INPUT_FOLLOWS = 'F' };

struct entry_settings {
    struct kernel_identity host;
    uint32_t umask;
    uint32_t limits_given; /* a bit for each resource */
    struct rlimit limits[RLIM_NLIMITS];
};
