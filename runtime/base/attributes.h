/* A file's permission bits and modification time, which are copied with it into and out of a sandbox. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* The set-user-id, set-group-id and sticky bits are never copied. */
enum { PERMISSION_BITS = 0777 };
/* This is the range that 64 bits of nanoseconds can hold: the years 1679 to 2261. */
#define MTIME_SECONDS_MAX INT64_C(9200000000)

/* A zeroed structure specifies neither attribute. It has no padding, so that it can be sent as part of a frame. */
struct attributes {
    int64_t mtime_ns;
    uint32_t mode;
    uint16_t has_mode, has_mtime;
};

struct attributes attributes_of(const struct stat *status);
bool attributes_are_executable(const struct attributes *attributes);
/* These two apply only the attributes that are specified, and set errno. */
int attributes_apply(const struct attributes *attributes, int fd);
int attributes_apply_to_link(const struct attributes *attributes, int dir, const char *name);
