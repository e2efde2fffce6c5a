/* Sets the size of the VM that Kata's runtime-rs makes for an engine's container or pod. */
#pragma once

#include "backends/local/runtime.h"
#include "cmd/oci/bundle/container_spec.h"

/*
 * Annotates the bundle with a VM size that leaves room for the guest's kernel beside the memory limit. The bundle must
 * already have containerd's pod annotations.
 */
const struct node *with_guest_size(struct arena *arena, const struct node *config, enum pod_part part,
                                   const struct backend *backend);
