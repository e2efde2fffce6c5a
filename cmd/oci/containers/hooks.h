/* The OCI hooks of a container whose runtime is not given them, since it knows neither its id nor its stand-in. */
#pragma once

#include "cmd/oci/containers/container.h"

/* Runs those of one kind in order, with `state` as their input, and stops at the first that fails. */
int hooks_run(const struct container *container, const char *kind, const struct node *state, struct error *err);
