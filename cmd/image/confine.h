/* The unpacker's own sandbox. */
#pragma once

#include "runtime/base/error.h"

/* Confines this process to the new root, with no other file, no network, no user of the host, and few system calls. */
int confine(struct error *err);
