/* The flag --file. Regular files are only measured here; their contents stream when the job is sent. */
#pragma once

#include "runtime/policy/request.h"

/* Each value is SRC[:DEST]. A file replaces one that the request already had at its path. */
int host_files_add(struct request *request, const struct document *flags, const struct names *values,
                   struct error *err);
