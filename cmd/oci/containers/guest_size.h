/* The size of the VM that Kata's runtime-rs makes for an engine's container or pod. */
#pragma once

#include "cmd/oci/bundle/container_spec.h"
#include "runtime/sandbox/backend.h"

/* Changes a bundle that has containerd's pod annotations, so that its limit leaves room for the guest's kernel. */
const struct node *with_guest_size(struct arena *arena, const struct node *config, enum pod_part part,
                                   const struct backend *backend);
