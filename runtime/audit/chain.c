#include "runtime/audit/chain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"

#define OPENING "{\"v\":1,\"seq\":"

struct chain_link chain_start(void)
{
    struct chain_link start = {0};
    memset(start.hash.hex, '0', DIGEST_HEX_LENGTH);
    return start;
}

static size_t member_length(const char *name)
{
    return strlen(",\"\":\"\"") + strlen(name) + DIGEST_HEX_LENGTH;
}

/* Parses ,"NAME":"HEX" at the end of the line, and removes it from `*length`. */
static bool take_digest(const char *line, size_t *length, const char *name, struct digest *digest)
{
    if (*length < member_length(name))
        return false;
    const char *member = line + *length - member_length(name), *hex = line + *length - 1 - DIGEST_HEX_LENGTH;
    if (memcmp(member, ",\"", 2) != 0 || memcmp(member + 2, name, strlen(name)) != 0 ||
        memcmp(hex - 3, "\":\"", 3) != 0 || !is_hex(hex, DIGEST_HEX_LENGTH) || line[*length - 1] != '"')
        return false;
    memcpy(digest->hex, hex, DIGEST_HEX_LENGTH);
    *length -= member_length(name);
    return true;
}

bool chain_read(const char *line, size_t length, struct chain_link *link)
{
    *link = (struct chain_link){0};
    if (length <= strlen(OPENING) || memcmp(line, OPENING, strlen(OPENING)) != 0 || line[--length] != '}' ||
        !take_digest(line, &length, "hash", &link->hash) || !take_digest(line, &length, "prev", &link->previous))
        return false;
    take_digest(line, &length, "torn_sha256", &link->torn);
    link->sequence = strtoull(line + strlen(OPENING), NULL, 10);
    return true;
}

bool chain_could_be_torn(const char *line, size_t length)
{
    /* After a power cut, blocks that were never written read as NULs. */
    while (length && !line[length - 1])
        length--;
    const char *hash = memmem(line, length, ",\"hash\":\"", strlen(",\"hash\":\""));
    return !hash || (size_t)(line + length - hash) <= member_length("hash");
}

bool chain_hash_is_right(const char *line, size_t length, const struct chain_link *link)
{
    struct digest actual = digest_of(line, length - 1 - member_length("hash"));
    return strcmp(actual.hex, link->hash.hex) == 0;
}

void chain_write(struct buffer *out, const struct chain_link *last, const struct digest *torn,
                 const struct buffer *body)
{
    size_t start = out->length;
    buffer_format(out, OPENING "%" PRIu64 ",\"time\":\"%s\",", last->sequence + 1, TIMESTAMP());
    buffer_append(out, body->data + 1, body->length - 2);
    if (torn->hex[0])
        buffer_format(out, ",\"torn_sha256\":\"%s\"", torn->hex);
    buffer_format(out, ",\"prev\":\"%s\"", last->hash.hex);
    struct digest hash = digest_of(out->data + start, out->length - start);
    buffer_format(out, ",\"hash\":\"%s\"}\n", hash.hex);
}
