/*
 * Starting a sandbox takes all of root's privilege, and supervising it takes little. A process that will start no other
 * sandbox gives up the rest before anything that the job controls reaches it.
 */
#pragma once

#include <linux/capability.h>
#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/error.h"

enum { WRITABLE_DIRECTORIES_MAX = 16 };

/* A zeroed one needs nothing. */
struct privilege_needs {
    uint64_t capabilities;
    bool unix_streams; /* datagrams to a unix socket are always allowed, for the audit log's copies */
    int writable[WRITABLE_DIRECTORIES_MAX];
    size_t writable_count;
};

void privilege_need_capability(struct privilege_needs *needs, int capability);
/* Borrows the directory's descriptor; -1 is ignored. */
void privilege_need_writes_beneath(struct privilege_needs *needs, int directory);

/*
 * Gives up every other capability for good. With Landlock it also gives up writing anywhere else, and signalling other
 * processes.
 */
int privilege_drop(const struct privilege_needs *needs, struct error *err);
/*
 * After that, gives up the means to start a program, trace, mount, make a namespace, change the kernel or open a
 * socket. It is a step of its own because the kernel takes 0.3 ms to compile the filter, which a job's start can
 * overlap.
 */
int privilege_load_filter(const struct privilege_needs *needs, struct error *err);
