/* Declarations shared by the parts of runtier-oci. A verb returns its exit code, or -1 with an error. */
#pragma once

#include "cmd/oci/containers/driver.h"
#include "runtime/base/state.h"

struct invocation {
    struct command_line cmdline;
    const char *named_role;  /* from the program's name, runtier-oci-ROLE, or NULL */
    const char *policy_path; /* NULL for the system's policy */
    const char *state_path;
};

/* What was decided about a container, or as much of it as was known when it was refused. */
struct admission {
    struct container container;
    struct container_spec spec;
    struct digest config_digest;
    struct placement placement;
    const struct driver *driver;
    const struct node *config; /* the config.json for the runtime */
    struct names dropped_annotations, allowed, accepted;
};

/* Chooses the runtime class for the bundle, or refuses it. Nothing on disk is changed. */
int admit(const struct invocation *invocation, const struct policy *policy, struct admission *admission,
          struct error *err);
/* Records in `container` how to call the class's runtime, or fails with the reason that it cannot be used here. */
int use_class(const struct invocation *invocation, const struct runtime_class *class, struct container *container,
              struct error *err);

/* Handles `create`, `run` and `restore`. */
int verb_create(const struct invocation *invocation, struct error *err);
/* Refuses, and audits, an `exec` that asks for more privilege than its container may have. */
int check_exec(const struct invocation *invocation, const struct container *container, struct error *err);
int verb_list(const struct command_line *cmdline, struct error *err);
int verb_features(const struct invocation *invocation, struct error *err);
int verb_spec(const struct invocation *invocation, struct error *err);

/* Gets the object that the verb `state` prints. */
int state_of(const struct container *container, const struct node **state, struct error *err);
void print_json(const struct node *tree);
