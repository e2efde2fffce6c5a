/* Undoing the compression of a route's reply as it arrives, since the secret could not be found in compressed bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum coding { CODING_UNKNOWN, CODING_IDENTITY, CODING_GZIP, CODING_DEFLATE, CODING_BROTLI, CODING_ZSTD };

/* Takes decoded bytes. False stops the decoding. */
typedef bool (*decoded_sink)(void *context, const char *bytes, size_t length);

struct decoder;

enum coding coding_named(const char *name);
/* For one of the compressions. NULL if its library cannot start. */
struct decoder *decoder_new(enum coding coding, decoded_sink sink, void *context);
/* A decoded_sink whose context is a decoder, so that one can feed another. False also if the bytes are damaged. */
bool decoder_take(void *context, const char *bytes, size_t length);
/* Whether what it was given was nothing, or had a proper end. */
bool decoder_is_complete(const struct decoder *decoder);
void decoder_free(struct decoder *decoder);
