/* Parses and formats the limits. */
#pragma once

#include "runtime/base/field.h"
#include "runtime/base/json.h"

enum limit_key {
    LIMIT_TIMEOUT,
    LIMIT_MEMORY,
    LIMIT_CPUS,
    LIMIT_PIDS,
    LIMIT_DISK,
    LIMIT_OUTPUT,
    LIMIT_CPU_TIME,
    LIMIT_COUNT
};

/* Milliseconds, bytes, thousandths of a CPU, or a count. 0 means not set: no limit can be written as 0. Only
 * `cpu_time` has no built-in default or maximum, and so may be 0 in a plan too. */
struct limits {
    uint64_t value[LIMIT_COUNT];
};

const char *limit_name(enum limit_key key);
/* Whether each job of a session has a limit of its own, rather than a share of its sandbox's. */
bool limit_is_for_each_job(enum limit_key key);
/* Returns the value, or the maximum if that is set and lower. */
uint64_t limit_at_most(uint64_t value, uint64_t max);
int limit_read(const struct field *field, enum limit_key key, uint64_t *value, struct error *err);
int limits_read(const struct field *field, struct limits *limits, struct error *err);

/*
 * Formats the value as a policy would write it, such as "256Mi". The text lasts until the end of the enclosing block.
 */
#define LIMIT_TEXT(key, value) limit_format((char[32]){0}, (key), (value))
const char *limit_format(char out[32], enum limit_key key, uint64_t value);
/* Writes the object that a result has, with timeout_ms, memory_bytes and so on. */
void limits_write(struct json *json, const char *key, const struct limits *limits);

/* A quota as a count of CPUs: rounded up, and no more than this process may use. */
unsigned whole_cpus(uint64_t millicpus);
