#include "runtime/base/digest.h"

#include <errno.h>
#include <nettle/base16.h>
#include <nettle/base64.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

struct digest digest_of(const void *bytes, size_t length)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, length, length ? bytes : "");
    return digest_finish(&hash);
}

static void update(struct sha256_ctx *hash, struct bytes bytes)
{
    while (bytes.length) {
        struct bytes piece = bytes_take(&bytes);
        sha256_update(hash, piece.length, (const uint8_t *)piece.data);
    }
}

struct digest digest_of_bytes(struct bytes bytes)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    update(&hash, bytes);
    return digest_finish(&hash);
}

void digest_add_bytes(struct sha256_ctx *hash, struct bytes bytes)
{
    uint64_t stated_length = bytes.length;
    sha256_update(hash, sizeof(stated_length), (const uint8_t *)&stated_length);
    update(hash, bytes);
}

void digest_add_piece(struct sha256_ctx *hash, const void *bytes, size_t length)
{
    digest_add_bytes(hash, (struct bytes){bytes, length});
}

void digest_add_text(struct sha256_ctx *hash, const char *text)
{
    digest_add_piece(hash, text, strlen(text));
}

void digest_add_file(struct sha256_ctx *hash, int fd)
{
    uint8_t chunk[16384];
    ssize_t got;
    for (off_t offset = 0; (got = pread(fd, chunk, sizeof(chunk), offset)) > 0; offset += got)
        sha256_update(hash, (size_t)got, chunk);
}

struct digest digest_finish(struct sha256_ctx *hash)
{
    uint8_t raw[SHA256_DIGEST_SIZE];
    struct digest digest = {0};
    sha256_digest(hash, sizeof(raw), raw);
    base16_encode_update(digest.hex, sizeof(raw), raw);
    return digest;
}

bool is_hex(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!text[i] || !strchr("0123456789abcdef", text[i]))
            return false;
    return true;
}

void random_id(char id[RANDOM_ID_LENGTH + 1])
{
    uint8_t raw[RANDOM_ID_LENGTH / 2];
    if (TEMP_FAILURE_RETRY(getrandom(raw, sizeof(raw), 0)) != (ssize_t)sizeof(raw))
        /* The kernel always fills a request this small. */
        abort();
    base16_encode_update(id, sizeof(raw), raw);
    id[RANDOM_ID_LENGTH] = '\0';
}

void base64_append(struct buffer *out, const void *bytes, size_t length)
{
    base64_encode_raw(buffer_reserve(out, BASE64_ENCODE_RAW_LENGTH(length)), length, length ? bytes : "");
    buffer_commit(out, BASE64_ENCODE_RAW_LENGTH(length));
}

char *base64_to_bytes(struct arena *arena, const char *text, size_t text_length, size_t *length)
{
    char *bytes = arena_alloc(arena, BASE64_DECODE_LENGTH(text_length) + 1, 1);
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    if (!base64_decode_update(&decoder, length, (uint8_t *)bytes, text_length, text))
        return NULL;
    /* Six spare bits mean one character too many; two or four are only missing padding. */
    return decoder.bits == 6 ? NULL : bytes;
}
