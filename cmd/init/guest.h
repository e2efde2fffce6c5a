/* What the init has to see to in a virtual machine, or under a shim, because the host cannot. */
#pragma once

#include "cmd/init/init.h"

/* Before each job. It ends the sandbox if the runtime has not applied a limit. */
void guest_prepare(const struct wire_start *start);
/* Kata does not tell the host that its guest has killed a process for memory. On any other kernel this is 0. */
uint64_t guest_oom_kills(const struct wire_start *start);
