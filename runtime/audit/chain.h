/*
 * The form of one line of the audit log. A record is a JSON object whose first and last members are fixed:
 *
 *     {"v":1,"seq":N,"time":"...", ... [,"torn_sha256":"H"],"prev":"H","hash":"H"}
 *
 * `hash` is the SHA-256 of the line up to the comma before it, and `prev` is the hash of the record before. A partial
 * record left by a crash is called torn. It stays where it is, and the next record has its hash in `torn_sha256`.
 */
#pragma once

#include "runtime/base/digest.h"

#define AUDIT_LOG_NAME "audit.jsonl"

enum { AUDIT_LINE_MAX = 1 << 20 };

struct chain_link {
    uint64_t sequence;
    struct digest previous, hash;
    struct digest torn; /* empty if nothing was torn */
};

/* Returns the link that precedes the first record. */
struct chain_link chain_start(void);
/* Returns whether the line, without its newline, has the form of a record. Its hash is not checked. */
bool chain_read(const char *line, size_t length, struct chain_link *link);
/*
 * Returns whether a crash could have left this line, which is not a record. A crash leaves only the start of a record,
 * never text beyond its hash.
 */
bool chain_could_be_torn(const char *line, size_t length);
bool chain_hash_is_right(const char *line, size_t length, const struct chain_link *link);
/* Appends the record after `last`, and a newline. `body` is a JSON object with at least one member. */
void chain_write(struct buffer *out, const struct chain_link *last, const struct digest *torn,
                 const struct buffer *body);
