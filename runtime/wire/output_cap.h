/* The output limit for one stream, applied as the bytes go by and never inside a character. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/buffer.h"

/* Zero it and set `limit`. */
struct output_cap {
    uint64_t limit, total;
    char held[4]; /* the last bytes before the limit, until it is known whether a character straddles it */
    size_t held_count;
};

/* Both append to `kept` whatever is now sure to be kept. */
void output_cap_add(struct output_cap *cap, const char *bytes, size_t length, struct buffer *kept);
void output_cap_finish(struct output_cap *cap, struct buffer *kept);
bool output_cap_is_cut(const struct output_cap *cap);
