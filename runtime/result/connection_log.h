/*
 * What a job reached and what it was refused. The broker keeps it in memory that it shares with the supervisor, and
 * writes an entry before it connects, so the list is whole even if the broker is killed.
 */
#pragma once

#include "runtime/base/json.h"
#include "runtime/policy/destination.h"
#include "runtime/secrets/mask.h"

enum { LEDGER_ENTRIES_MAX = 64 };

enum passage {
    PASSAGE_ALLOWED,
    /* Allowed, but it did not work. */
    PASSAGE_UNRESOLVED,
    PASSAGE_UNREACHABLE,
    PASSAGE_PROXY_REFUSED,
    PASSAGE_TLS_FAILED,
    /* Denied. */
    PASSAGE_NOT_LISTED,
    PASSAGE_FORBIDDEN_ADDRESS,
    PASSAGE_OTHER_NAME,
    PASSAGE_MALFORMED,
    PASSAGE_TOO_MANY,
    PASSAGE_METHOD,
    PASSAGE_PATH,
    PASSAGE_END,
};

struct ledger_entry {
    char host[HOST_BYTES_MAX];
    uint16_t port; /* 0 for a name that was refused when it was looked up */
    uint16_t passage;
};

struct ledger_list {
    uint32_t count, omitted;
    struct ledger_entry entries[LEDGER_ENTRIES_MAX];
};

struct ledger {
    struct ledger_list allowed, denied;
};

const char *passage_name(enum passage passage);
/* What it means, and what to do about it. */
const char *passage_advice(enum passage passage);
bool passage_is_denial(enum passage passage);

/* A destination is listed once if allowed, and once for each reason if denied. */
void ledger_add(struct ledger *ledger, const char *host, uint16_t port, enum passage passage);
/* Makes a copy of the broker's ledger safe to use, and hides the secrets that a job put in a name. */
void ledger_clean(struct ledger *ledger, const struct mask *mask);
/* The member `network`. `ledger` may be NULL. */
void ledger_write(struct json *json, const struct ledger *ledger, bool broker_lost);
