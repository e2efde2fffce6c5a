#pragma once

#include "runtime/base/error.h"

/* Makes the new root this process's whole world: no other file, no network, no user of the host, few system calls. */
int confine(struct error *err);
