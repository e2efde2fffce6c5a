/* The table of sessions. One that has ended stays in it for a while, so that its caller learns why. */
#pragma once

#include "server/monitor/queue.h"
#include "server/planning/session_spec.h"
#include "server/protocol/descriptions.h"

struct session {
    struct session *next;
    char id[RANDOM_ID_LENGTH + 1], name[SESSION_NAME_MAX + 1], role[SESSION_NAME_MAX + 1];
    struct account *account;
    struct admission_session admission;
    struct worker *worker;     /* NULL until its creation starts, and once it has ended */
    struct buffer description; /* packed, as in server/protocol/descriptions.h */
    struct digest creation;    /* of the head of the request that created it */
    struct session_spec spec;
    struct limits limits;
    struct session_state state; /* but for `expires_ms`, which a reload may change */
    bool worker_has_old_policy;
    struct error ending; /* ERROR_NONE until it has ended */
};

/* NULL for a request outside a session, or whose session ended while it ran. */
struct session *session_of(const struct queued_request *request);
/* Gives the request the session that it names, among its caller's own. Fails for one that has ended. */
int sessions_attach(struct queued_request *request, struct error *err);

/* The handlers of their operations. */
void sessions_create(struct queued_request *request);
void sessions_delete(struct queued_request *request);
void sessions_get(struct queued_request *request);
void sessions_list(struct queued_request *request);

/* For each report of its worker. */
void session_take_report(struct session *session, const struct worker_report *report);
/* After a request to create it was refused: ends it unless another such request is waiting or has started. */
void session_end_if_unwanted(struct session *session, const char *reason);
/* After a reload, once the queue has been planned again: ends those that have something that is no longer allowed. */
void sessions_review(void);
/* A session is busy while it has a request that is not long-lived. */
void sessions_end_all(bool busy_ones_too, const char *reason);
/* Those that have a worker. */
size_t sessions_count(void);
