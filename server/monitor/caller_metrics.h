/* The metrics that are kept for each caller. */
#pragma once

#include "server/monitor/callers.h"

void caller_metrics_count_wait(struct account *account, int64_t duration);
/* With `only` NULL, of all callers. */
void caller_metrics_write(struct buffer *out, const struct account *only);
