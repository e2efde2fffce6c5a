/* A result: how a run ended, and all that comes back from it. */
#pragma once

#include "runtime/policy/plan.h"
#include "runtime/result/connection_log.h"
#include "runtime/wire/output_cap.h"

enum status {
    STATUS_ERROR,
    STATUS_INVALID,
    STATUS_DENIED,
    STATUS_EXITED,
    STATUS_SIGNALED,
    STATUS_TIMEOUT,
    STATUS_OUT_OF_MEMORY,
    STATUS_CANCELLED,
    STATUS_EXEC_FAILED,
};

struct output_stream {
    struct output_cap cap;
    struct spool kept; /* when streaming, only what the caller has not yet taken */
    bool mid_line;
    uint64_t masked; /* occurrences of a secret */
};

struct output_file {
    const char *path;
    uint64_t size;
    struct bytes contents; /* absent if the file was only written to a directory */
    struct attributes attributes;
};

struct output_directory {
    const char *path;
    struct attributes attributes;
};

struct skipped_file {
    const char *path, *reason;
    const char *link; /* NULL unless it is a symlink whose target can be reported */
    /*
     * These are set for a regular file that was withheld, so that a caller who has a copy can tell whether it has
     * changed.
     */
    uint64_t size;
    struct attributes attributes;
};

struct usage {
    int64_t setup_ns, wall_ns;
    uint64_t cpu_ns, peak_memory_bytes;
};

/* The names are borrowed from the policy and request, and NULL until they are known. */
struct result {
    struct arena arena;
    char id[RANDOM_ID_LENGTH + 1];
    enum status status;
    int exit_code, signal;
    struct output_stream streams[2];
    struct output_file *files;
    struct spool contents;    /* holds `rich_output` and the contents of `files` */
    struct bytes rich_output; /* see rich_output.h */
    struct skipped_file *skipped;
    struct output_directory *directories;
    size_t file_count, skipped_count, directory_count;
    const char *role, *tier, *runtime_class, *backend, *image;
    struct digest image_digest;
    struct limits limits;
    bool warm; /* the job ran in a sandbox that was already started */
    bool in_session, state_lost;
    struct usage usage;
    const struct connection_log *network; /* NULL without a broker */
    bool broker_lost;
    struct error error;
};

void result_begin(struct result *result);
/*
 * Lets the result spill long output and files to the state directory. Otherwise each stream is entirely in `kept.tail`.
 */
void result_use_disk(struct result *result, const struct state *state);
/* Stores the error, and sets the status that goes with it. */
void result_fail(struct result *result, const struct error *err);
void result_free(struct result *result);

enum status status_of_error(enum error_code code);
const char *status_name(enum status status);
/* Returns STATUS_ERROR for an unknown name. */
enum status status_named(const char *name);
int result_exit_code(const struct result *result);
bool result_used_its_cpu_time(const struct result *result);
/* A name such as "SIGSEGV". The text lasts until the end of the enclosing block. */
#define SIGNAL_NAME(number) signal_name((char[16]){0}, (number))
const char *signal_name(char out[16], int number);

/* These write the members that audit records share with results. */
void result_write_verdict(struct json *json, const struct result *result);
void result_write_placement(struct json *json, const struct result *result);
void result_write_usage(struct json *json, const struct result *result);
void result_write_error(struct json *json, const struct error *error);
