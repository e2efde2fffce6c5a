/*
 * Finds the configuration files in the host's /etc that are exactly as their packages shipped them. A file counts only
 * if it has the hash that dpkg or ucf recorded for the package, so nothing that an administrator wrote or changed is
 * included.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/memory.h"

#define DPKG_STATUS "/var/lib/dpkg/status"

struct config_file {
    const char *path;
    const char *link_target; /* NULL for a file */
    const char *bytes;
    size_t length;
    bool executable;
};

struct config_file_list {
    struct config_file *items;
    size_t count;
};

/* The list is empty on a host without dpkg. Files that cannot be read are left out. */
struct config_file_list packaged_settings(struct arena *arena);
