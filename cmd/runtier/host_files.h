/* Handles the flag --file. Only a regular file's size is read here; its contents are streamed when the job is sent. */
#pragma once

#include "runtime/policy/request.h"

/* Each value is SRC[:DEST]. A file replaces one that the request already had at its path. */
int host_files_add(struct request *request, const struct document *flags, const struct names *values,
                   struct error *err);
