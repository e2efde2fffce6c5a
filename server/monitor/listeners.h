/* The sockets that clients connect to. The monitor reads nothing from a connection but its peer's uid. */
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

int listeners_open(struct error *err);
/* Begins to accept, or does so again after a pause. Returns when to call it next. */
int64_t listeners_tick(void);
void listeners_close(void);
