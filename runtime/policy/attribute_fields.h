/* Reads and writes a file's `mode` and `mtime` in requests and results. */
#pragma once

#include "runtime/base/attributes.h"
#include "runtime/base/field.h"
#include "runtime/base/json.h"

/* A mode is a number, or a string of octal digits. A time is seconds since 1970. Either field may be absent. */
int attributes_read(const struct field *mode, const struct field *mtime, struct attributes *attributes,
                    struct error *err);
/* Writes only the attributes that are specified. */
void attributes_write(struct json *json, const struct attributes *attributes);
