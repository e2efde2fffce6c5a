/* A few short strings that a caller attaches to a job, a session or a batch, for the audit log and for listings. */
#pragma once

#include "runtime/base/field.h"
#include "runtime/base/json.h"

enum { LABELS_BYTES_MAX = 2048 };

/* Plain data, so that it can be part of a message. Each label is a line KEY=VALUE. A zeroed one is empty. */
struct labels {
    char text[LABELS_BYTES_MAX];
};

/* These check what they add, and replace a label with the same key. `where` is named in errors. */
int labels_read(const struct field *map, struct labels *labels, struct error *err);
/* The field's text is KEY=VALUE. */
int labels_add_assignment(struct labels *labels, const struct field *where, struct error *err);
/* Takes the `text` of other labels, from a source that is not trusted. */
int labels_parse(struct labels *labels, const char *text, struct error *err);

/* Returns a map of the labels, on top of those in `base`, which may be NULL. */
const struct node *labels_as_tree(struct arena *arena, const struct node *base, const struct labels *labels);
/* Writes the member `labels`. */
void labels_write(struct json *json, const struct labels *labels);
