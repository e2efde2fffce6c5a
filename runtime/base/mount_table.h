/* Reads this process's mount table from /proc/self/mountinfo. */
#pragma once

#include <stdbool.h>

#include "runtime/base/error.h"

struct mount_entry {
    int id;
    const char *device; /* "major:minor" */
    const char *root;   /* the part of the file system that is shown */
    const char *point;
    const char *type;
    const char *options, *super_options;
};

struct mount_table {
    struct mount_entry *entries;
    size_t count;
};

int mount_table_read(struct arena *arena, struct mount_table *table, struct error *err);
/* `text` is modified, and the table points into it. */
void mount_table_parse(struct arena *arena, char *text, struct mount_table *table);
/* Returns the mount that holds an existing path, or NULL with errno. */
const struct mount_entry *mount_table_find(const struct mount_table *table, const char *path);
/* Returns whether the mount can be reached at its mount point, rather than being covered by a later mount. */
bool mount_is_visible(const struct mount_table *table, const struct mount_entry *entry);
bool mount_option_is_set(const char *options, const char *name);
