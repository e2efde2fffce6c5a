/*
 * Typed reading of a node tree. A field knows its own path, so every error names it: "policy.yaml:7: roles.coder.tier:
 * ...". A field that is missing or null is absent; reading it succeeds and leaves the output unchanged.
 */
#pragma once

#include <stdint.h>

#include "runtime/base/names.h"
#include "runtime/base/node.h"

struct document {
    const char *name;     /* NULL if errors need not name it */
    enum error_code code; /* the code of any error found in the document */
    struct arena *arena;  /* holds its nodes, and what is read from them */
};

/* A field points at its parent, which must outlive it. */
struct field {
    const struct document *document;
    const struct field *parent;
    const struct node *node;
    const char *key;
    size_t index;
    unsigned line;
};

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})
/* A member of a map, for use as an argument. It lasts until the end of the enclosing block. */
#define MEMBER(map, key) ((const struct field[]){field_get((map), (key))})

struct field field_root(const struct document *document, const struct node *node);
/* Wraps a value from elsewhere, such as a flag, so that it can be read as a field called `name`. */
struct field field_of_text(const struct document *document, const char *name, const char *text);
struct field field_get(const struct field *map, const char *key);
struct field field_at(const struct field *container, size_t index);
bool field_present(const struct field *field);
bool field_is(const struct field *field, enum node_kind kind);
size_t field_count(const struct field *field);

void field_error(const struct field *field, struct error *err, const char *format, ...) PRINTF_LIKE(3);
#define field_fail(field, err, ...) (field_error((field), (err), __VA_ARGS__), -1)

int field_require(const struct field *field, struct error *err);
/* `keys` lists the allowed keys and is NULL-terminated. If it is NULL, any key is allowed. */
int field_map(const struct field *field, const char *const *keys, struct error *err);
int field_list(const struct field *field, size_t max, struct error *err);
/* Reads any string, even one with NULs. */
int field_bytes(const struct field *field, const char **bytes, size_t *length, struct error *err);
/* Reads a string that has no NUL and fits in one argument of a program. */
int field_string(const struct field *field, const char **text, struct error *err);
/* Like field_string, but the string must not be empty. */
int field_name(const struct field *field, const char **text, struct error *err);
/* Reads the text of a number, quoted or not. */
int field_number_text(const struct field *field, const char **text, struct error *err);
int field_unsigned(const struct field *field, uint64_t max, uint64_t *value, struct error *err);
int field_bool(const struct field *field, bool *value, struct error *err);
/* Replaces the contents of `names` if the field is present. */
int field_strings(const struct field *field, size_t max, struct names *names, struct error *err);
/* Gets the index of the value among `choices`. `what` names the kind of choice, for the error. */
int field_choice(const struct field *field, const char *what, const struct names *choices, size_t *index,
                 struct error *err);
