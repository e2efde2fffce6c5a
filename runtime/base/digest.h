/* SHA-256, base64 and random names, on top of nettle. */
#pragma once

#include <nettle/sha2.h>
#include <stdbool.h>

#include "runtime/base/spool.h"

enum { DIGEST_HEX_LENGTH = 2 * SHA256_DIGEST_SIZE, RANDOM_ID_LENGTH = 24 };

struct digest {
    char hex[DIGEST_HEX_LENGTH + 1];
};

struct digest digest_of(const void *bytes, size_t length);
struct digest digest_of_bytes(struct bytes bytes);
/* Hashes a piece together with its length, so that different lists of pieces never give the same input. */
void digest_add_piece(struct sha256_ctx *hash, const void *bytes, size_t length);
void digest_add_bytes(struct sha256_ctx *hash, struct bytes bytes);
void digest_add_text(struct sha256_ctx *hash, const char *text);
/* Hashes the file from its start to its end, or to the first read error. */
void digest_add_file(struct sha256_ctx *hash, int fd);
struct digest digest_finish(struct sha256_ctx *hash);

bool is_hex(const char *text, size_t length);
void random_id(char id[RANDOM_ID_LENGTH + 1]);

void base64_append(struct buffer *out, const void *bytes, size_t length);
/* Accepts white space and missing padding. Returns NULL for anything else that is not base64. */
char *base64_to_bytes(struct arena *arena, const char *text, size_t text_length, size_t *length);
