/*
 * Runs a container's OCI hooks when its runtime cannot, because the runtime knows neither the container's real id nor
 * its stand-in's pid.
 */
#pragma once

#include "cmd/oci/containers/container.h"

/* Runs the hooks of one kind in order, with `state` as their stdin, and stops at the first that fails. */
int hooks_run(const struct container *container, const char *kind, const struct node *state, struct error *err);
