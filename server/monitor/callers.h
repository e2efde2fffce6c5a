/* Who a client is, which roles it may use, and what it is using. */
#pragma once

#include "runtime/policy/policy.h"
#include "server/monitor/admission.h"

/* One for each caller's name. It is never freed, so it outlasts a reload. */
struct account {
    struct account *next;
    char name[CALLER_NAME_MAX + 1];
    struct admission_share share;
    struct account_keys *keys; /* private to keys.c; NULL until it has used a key */
};

struct credentials {
    int64_t uid;         /* of the connection's peer; -1 over TCP */
    struct digest token; /* empty if it sent none */
};

/* `*caller` belongs to the policy. It is NULL for whoever runs the server, who may use every role. */
int caller_identify(const struct policy *policy, const struct credentials *credentials, const struct caller **caller,
                    struct error *err);
const char *caller_name(const struct caller *caller);
/* `role` is NULL if the request names none and the policy has no default. */
int caller_check_role(const struct caller *caller, const char *role, struct error *err);
bool uid_is_known(const struct policy *policy, int64_t uid);

/* Makes it if there is none. */
struct account *account_of(const char *name);
