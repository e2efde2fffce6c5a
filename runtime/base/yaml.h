/* YAML, on top of libyaml. */
#pragma once

#include <stdio.h>

#include "runtime/base/buffer.h"
#include "runtime/base/node.h"

/*
 * Decodes `text` in place and parses its one document, with anchors and `<<` merges. `*root` is NULL if there is no
 * document. On failure `*line` says where, or is 0.
 */
int yaml_parse(struct arena *arena, struct buffer *text, const struct node **root, unsigned *line, struct error *err);

/* Writes a tree so that yaml_parse reads it back the same. */
void yaml_print(FILE *out, const struct node *root);
