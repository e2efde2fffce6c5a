/*
 * What a session was given when it was created, and whether another policy still allows all of that. It is a copy that
 * outlives the policy. What a new policy adds, such as a mount or a destination, is not added to it.
 */
#pragma once

#include "server/planning/request_head.h"

/* A zeroed one can be freed. */
struct session_spec {
    struct arena arena;
    const char *name, *role, *tier, *image;
    struct digest image_digest;
    struct digest runtime; /* from runtime_digest; its holder sets it once the sandbox has started */
    struct limits limits;  /* `timeout` and `output`, which a sandbox does not fix, only if the caller chose them */
    struct destinations network;
    struct names secrets, routes; /* the second is a part of the first */
    struct host_mounts mounts;
    bool writable_root, keeps_variables;
    /* The filter of an interpreter that keeps variables, which cannot be changed as that of each new job can. */
    enum seccomp_base seccomp_base;
    struct names profile_digests;
};

/* The outline must have its plan. */
void session_spec_make(struct session_spec *spec, const struct request_head *head);
void session_spec_free(struct session_spec *spec);
/* Of what decides how a class isolates, and not of its name. */
struct digest runtime_digest(const struct runtime_class *class);

/*
 * Makes the session's outline under that policy, or says what the policy does not allow. Free the outline either way.
 * It borrows from the grant and the policy.
 */
int session_spec_review(const struct session_spec *spec, const struct engine *engine, const struct policy *policy,
                        struct request_head *head, struct error *err);
/* engine_plan, with the image's name meaning what it did when the session began. */
int session_spec_plan(const struct session_spec *spec, const struct engine *engine, struct plan *plan,
                      const struct policy *policy, const struct request *request, struct error *err);
