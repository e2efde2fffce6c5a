/* Decompresses a route's reply as it arrives, since the secret could not be found and masked in compressed bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum coding { CODING_UNKNOWN, CODING_IDENTITY, CODING_GZIP, CODING_DEFLATE, CODING_BROTLI, CODING_ZSTD };

/* Receives decoded bytes. Returning false stops the decoding. */
typedef bool (*decoded_sink)(void *context, const char *bytes, size_t length);

struct decoder;

enum coding coding_named(const char *name);
/* `coding` must be a real compression. Returns NULL if its library cannot start. */
struct decoder *decoder_new(enum coding coding, decoded_sink sink, void *context);
/*
 * A decoded_sink whose context is a decoder, so that one decoder can feed another. It also returns false if the bytes
 * are corrupt.
 */
bool decoder_take(void *context, const char *bytes, size_t length);
/* Returns whether the input was empty or ended properly. */
bool decoder_is_complete(const struct decoder *decoder);
void decoder_free(struct decoder *decoder);
