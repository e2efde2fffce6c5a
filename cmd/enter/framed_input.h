/* Turns a framed stdin (see runtime/wire/entry.h) back into a plain one. */
#pragma once

#include <linux/filter.h>

/* Replaces stdin with a pipe. If a relay process is needed, it has loaded `filter` before this returns. Sets errno. */
int unframe_input(const struct sock_fprog *filter);
/* Does nothing if the filter is empty. */
int load_filter(const struct sock_fprog *filter);
