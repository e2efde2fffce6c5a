/* A baseline channel, with which the jobs of a batch are kept apart; see enum baseline_action. No job runs meanwhile.
 */
#pragma once

#include "cmd/init/init.h"

/* Returns NULL if it has answered already. */
struct operation *baseline_open(const struct frame *frame);
