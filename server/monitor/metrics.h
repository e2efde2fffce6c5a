/* The server's metrics, in Prometheus's text format. */
#pragma once

#include "server/worker/control.h"

/* By its status_label. */
void metrics_count_reply(unsigned label);
void metrics_count_run(const char *role, const struct worker_report *report, int64_t duration);
void metrics_write(struct buffer *out);
