/* Turns Kubernetes' RuntimeClass objects into a policy's runtime classes. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/names.h"
#include "runtime/base/node.h"

/*
 * The handler that lets the policy's rules choose the role. A role's own handler is this, a hyphen and the role's name.
 */
#define HANDLER_NAME "runtier"

struct class_import {
    struct arena *arena;
    struct names maps; /* each HANDLER=BACKEND */

    const struct node *classes;
    struct names notes;
};

/* `text` is JSON, or YAML of any number of documents, each an object or a list of objects. It may be modified. */
int runtime_classes_import(struct class_import *import, struct buffer *text, struct error *err);
