/* The parts of the program runtier-oci. A verb gives its exit code, or -1 with an error. */
#pragma once

#include "cmd/oci/containers/driver.h"
#include "runtime/base/state.h"

struct setting {
    struct call call;
    const char *named_role;  /* from runtier-oci-ROLE, or NULL */
    const char *policy_path; /* NULL for the system's */
    const char *state_path;
};

/* What was decided about a container, or as much of it as was known when it was refused. */
struct admission {
    struct container container;
    struct container_spec spec;
    struct digest config_digest;
    struct placement placement;
    const struct driver *driver;
    const struct node *config; /* for the runtime */
    struct names dropped_annotations, allowed, accepted;
};

/* Decides where the call's bundle runs, or that it does not. Changes nothing. */
int admit(const struct setting *setting, const struct policy *policy, struct admission *admission, struct error *err);
/* Says why a class cannot run containers here, or fills in how the container is to call it. */
int use_class(const struct setting *setting, const struct runtime_class *class, struct container *container,
              struct error *err);

/* create, run and restore */
int verb_create(const struct setting *setting, struct error *err);
/* Refuses, and audits, an `exec` that asks for more privilege than its container may have. */
int check_exec(const struct setting *setting, const struct container *container, struct error *err);
int verb_list(const struct call *call, struct error *err);
int verb_features(const struct setting *setting, struct error *err);
int verb_spec(const struct setting *setting, struct error *err);

/* What `state` prints. */
int state_of(const struct container *container, const struct node **state, struct error *err);
void print_json(const struct node *tree);
