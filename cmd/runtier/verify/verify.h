/* Trying each promise for one role on one class. The probe's own side is in cmd/probe. */
#pragma once

#include "cmd/runtier/trial/listener.h"
#include "cmd/runtier/trial/trial.h"
#include "cmd/runtier/verify/canaries.h"

/* A role's network gets the first of these, and both lead to the listener. */
#define LISTED_NAME "listed.verify.runtier.invalid"
#define UNLISTED_NAME "unlisted.verify.runtier.invalid"

enum outcome { OUTCOME_UNTESTED, OUTCOME_HELD, OUTCOME_BROKEN, OUTCOME_NOT_PROMISED, OUTCOME_COUNT };
enum { PROMISE_COUNT = 15 };

struct finding {
    enum outcome outcome;
    const char *detail;
};

struct verifier {
    struct arena arena;
    struct engine engine;
    struct policy policy; /* the user's, with the listener's names */
    struct listener listener;
    struct input_file probe;
    struct canaries canaries;
    int cancel;
};

/* One way in which a role's jobs may run. */
struct subject {
    const struct plan *plan; /* of a request that asks for nothing else */
    const struct runtime_class *class;
};

/* Starts the listener and makes the canaries. The engine must be open. Close it whether or not this fails. */
int verifier_prepare(struct verifier *verifier, const struct policy *policy, struct error *err);
void verifier_close(struct verifier *verifier);
/* Adds what the probe `files` takes: things of the host that this role is not meant to see. */
void verifier_list_landmarks(struct verifier *verifier, const struct role *role, struct names *arguments);
/* What a sandbox that has ended still has on the host, or NULL. `marker` is the name that its processes took. */
const char *verifier_find_remains(struct verifier *verifier, const char *sandbox_id, const char *marker);

const char *promise_name(size_t promise);
/* Fails, with nothing found, if no sandbox of the class starts. */
int promise_try(struct verifier *verifier, const struct subject *subject, size_t promise, struct finding *finding,
                struct error *err);
