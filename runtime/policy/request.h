/* A request: what a caller asks for, read strictly and before any policy is applied. */
#pragma once

#include "runtime/base/attributes.h"
#include "runtime/base/spool.h"
#include "runtime/policy/destination.h"
#include "runtime/policy/labels.h"
#include "runtime/policy/limits.h"
#include "runtime/wire/layout.h"

enum { REQUEST_BYTES_MAX = 256 << 20, REQUEST_FILES_MAX = 10000, REQUEST_DIRECTORIES_MAX = 20000 };

/* This value of `filename` keeps the code out of the workspace. */
#define FILENAME_OUTSIDE SANDBOX_CODE "/" SANDBOX_CODE_STEM ".*"

enum { DEFAULT_COLUMNS = 80, DEFAULT_ROWS = 24 };

struct input_file {
    const char *path; /* clean, and inside the workspace */
    /* Either the contents, or their length and a file on the host, which only the local command line can name. */
    struct bytes contents;
    const char *host_path;
    enum file_type type;
    struct attributes attributes;
};

struct variable {
    const char *name, *value;
};

struct variables {
    struct variable *items;
    size_t count;
};

/* A zeroed request is empty. The arena holds all that it points to. */
struct request {
    struct arena arena;
    const char *role, *tier, *image, *language, *key;
    const char *filename; /* for the code; a final ".*" stands for the language's extension */
    const char *cwd, *user;
    struct terminal_size tty;
    struct bytes code, input;
    /* If this is set before reading, the tree holds references into this spool in place of contents. */
    const struct spool *contents;
    struct names args, argv, collect, secrets;
    struct names interpreter_args; /* from a script's #! line */
    struct variables env;
    struct labels labels;
    struct input_file *files;
    size_t file_count, directory_count; /* directories are among the files */
    struct limits limits;
    struct destinations network;
    /* An absent list of destinations or secrets means all that the role has, and an empty list means none. */
    bool has_args, has_argv, has_network, has_secrets;
    bool in_session;
    bool is_detached; /* nobody waits for it, so like a terminal it runs for as long as its role allows by default */
};

/* Frees `text`. */
int request_parse(struct request *request, struct buffer *text, struct error *err);
/* `tree` is a map that must outlive the request, as one in the request's own arena does. */
int request_read(struct request *request, const struct node *tree, struct error *err);

/*
 * A reference is a JSON string that begins with a NUL, which no other string of a request may hold. It gives the place
 * of decoded contents in a spool, or says that they were not valid base64.
 */
void request_write_reference(struct buffer *json, bool is_valid, uint64_t offset, uint64_t length);
/* Returns absent bytes unless the text is a reference to a part of the spool. */
struct bytes request_follow_reference(const struct spool *contents, struct bytes text);

/* These let flags get the same checks as the fields of a request. `where` is named in errors. */
int request_add_file(struct request *request, const struct field *where, struct input_file file, struct error *err);
int request_add_pattern(struct request *request, const struct field *pattern, struct error *err);
int variables_add(struct variables *variables, const struct field *where, const char *name, const char *value,
                  struct error *err);
int variables_read(const struct field *field, struct variables *variables, struct error *err);

/* Makes the checks that involve several fields. Call it once the request is complete. */
int request_check(const struct request *request, struct error *err);
/* Whether that limit, if the request leaves it out, is the role's maximum rather than its default. */
bool request_defaults_to_maximum(const struct request *request, enum limit_key key);
/* Reads `{"cols": N, "rows": N}`. */
int terminal_size_read(const struct field *field, struct terminal_size *size, struct error *err);
void terminal_size_write(struct json *json, const char *key, struct terminal_size size);
void request_free(struct request *request);
