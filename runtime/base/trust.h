/* Checks that a file which decides what runtier does cannot be changed by another user. */
#pragma once

#include "runtime/base/error.h"

/*
 * Fails if a user other than root, this one, or the one who ran sudo can write to `path`, or can replace it by way of a
 * directory above it, before or after following links. A path that does not exist, or that is a pipe, passes. The mode
 * of a ConfigMap's, a Secret's or an emptyDir's top directory does not count.
 */
int check_not_writable_by_others(const char *path, struct error *err);
