#include "cmd/broker/parsers/tls_hello.h"

#include <nettle/sha2.h>
#include <string.h>

enum { FIRST_RECORD_TYPE = 20, LAST_RECORD_TYPE = 24, SERVER_HELLO = 2, SERVER_NAME = 0, RANDOM_BYTES = 32 };

int tls_is_start(const uint8_t *bytes, size_t length)
{
    if (bytes[0] < FIRST_RECORD_TYPE || bytes[0] > LAST_RECORD_TYPE)
        return 0;
    if (length <= TLS_RECORD_HEADER_BYTES)
        return -1;
    /*
     * Besides a real version, this accepts a hello under any version, and a record so small that a server may skip it
     * before one.
     */
    return bytes[1] == 3 || (bytes[0] == TLS_HANDSHAKE && bytes[5] == TLS_CLIENT_HELLO) ||
           (bytes[3] == 0 && bytes[4] <= 2);
}

struct span {
    const uint8_t *bytes;
    size_t length;
};

static bool take(struct span *from, size_t length, struct span *part)
{
    if (from->length < length)
        return false;
    *part = (struct span){from->bytes, length};
    *from = (struct span){from->bytes + length, from->length - length};
    return true;
}

/* Takes a TLS vector: a length of one or two bytes, and then that many bytes. */
static bool take_vector(struct span *from, size_t width, struct span *part)
{
    return take(from, width, part) &&
           take(from, width == 1 ? part->bytes[0] : (size_t)part->bytes[0] << 8 | part->bytes[1], part);
}

/* Exactly one name is accepted, since servers differ in which of several they use. */
static bool read_name(struct span extension, char name[HOST_BYTES_MAX])
{
    struct span list, type, text;
    if (name[0] || !take_vector(&extension, 2, &list) || extension.length || !take(&list, 1, &type) ||
        type.bytes[0] != 0 || !take_vector(&list, 2, &text) || list.length || text.length == 0 ||
        text.length >= HOST_BYTES_MAX || memchr(text.bytes, '\0', text.length))
        return false;
    memcpy(name, text.bytes, text.length);
    name[text.length] = '\0';
    return true;
}

bool tls_hello_name(const uint8_t *hello, size_t length, char name[HOST_BYTES_MAX])
{
    struct span rest = {hello, length}, skipped, extensions = {0}, type, extension;
    name[0] = '\0';
    /* Skip the version and random, the session id, the cipher suites and the compression methods. */
    if (!take(&rest, 2 + RANDOM_BYTES, &skipped) || !take_vector(&rest, 1, &skipped) ||
        !take_vector(&rest, 2, &skipped) || !take_vector(&rest, 1, &skipped) ||
        (rest.length && !take_vector(&rest, 2, &extensions)) || rest.length)
        return false;
    while (extensions.length)
        if (!take(&extensions, 2, &type) || !take_vector(&extensions, 2, &extension) ||
            (type.bytes[0] == 0 && type.bytes[1] == SERVER_NAME && !read_name(extension, name)))
            return false;
    return true;
}

bool tls_server_accepted(const uint8_t start[TLS_SERVER_START_BYTES])
{
    /* A HelloRetryRequest is a ServerHello with this hash as its random. */
    static const char retry[] = "HelloRetryRequest";
    uint8_t random[RANDOM_BYTES];
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, strlen(retry), (const uint8_t *)retry);
    sha256_digest(&hash, sizeof(random), random);
    bool in_one_record = (start[3] << 8 | start[4]) >= TLS_SERVER_START_BYTES - TLS_RECORD_HEADER_BYTES;
    return start[0] == TLS_HANDSHAKE && in_one_record && start[5] == SERVER_HELLO &&
           memcmp(start + TLS_SERVER_START_BYTES - RANDOM_BYTES, random, RANDOM_BYTES) != 0;
}
