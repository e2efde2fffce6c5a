/* The tree that JSON and YAML are both read into, and the builder that the two readers share. */
#pragma once

#include <stdbool.h>

#include "runtime/base/error.h"

enum { NODE_DEPTH_MAX = 32, NODE_COUNT_MAX = 1000000 };

enum node_kind { NODE_NULL, NODE_BOOL, NODE_NUMBER, NODE_STRING, NODE_LIST, NODE_MAP };

struct member {
    const char *key; /* NULL in a list */
    unsigned line;   /* 0 if unknown */
    const struct node *value;
    const struct document *document; /* NULL unless it comes from another file than its container */
};

struct node {
    enum node_kind kind;
    bool unquoted;    /* a YAML scalar whose type is a guess, so it may also serve as a string */
    const char *text; /* of any scalar, as written; a string may hold NULs */
    size_t length;
    struct member *members;
    size_t count;
    size_t weight; /* the number of nodes in this subtree, with aliases expanded */
    size_t height;
};

/* Returns NULL unless `map` is a map with that key. */
const struct node *node_get(const struct node *map, const char *key);
/* Returns the text of the scalar under that key, or `fallback` if it is missing, null or not a scalar. */
const char *node_text(const struct node *map, const char *key, const char *fallback);

struct node_builder {
    struct arena *arena;
    const struct node *root;
    struct node *open[NODE_DEPTH_MAX];
    size_t depth, weight;
    const char *key; /* a key that has been read, but not yet its value */
    unsigned key_line;
    unsigned line; /* of the current token, set by the reader; after a failure, of the fault */
};

/* These refuse duplicate keys, NULs in keys, and more depth or nodes than the maxima. */
bool builder_wants_key(const struct node_builder *builder);
int builder_key(struct node_builder *builder, const char *key, size_t length, struct error *err);
struct node *builder_scalar(struct node_builder *builder, enum node_kind kind, const char *text, size_t length,
                            struct error *err);
int builder_attach(struct node_builder *builder, const struct node *node, struct error *err);
struct node *builder_open(struct node_builder *builder, enum node_kind kind, struct error *err);
struct node *builder_close(struct node_builder *builder, struct error *err);
