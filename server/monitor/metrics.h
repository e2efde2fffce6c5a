/* The server's metrics, in Prometheus's text format. */
#pragma once

#include "server/monitor/queue.h"

/* By its status_label. */
void metrics_count_reply(unsigned label);
void metrics_count_run(const struct queued_request *request, const struct worker_report *report, int64_t duration);
/* Of the series by role, it writes only those of the roles in `only`, unless that is NULL. */
void metrics_write(struct buffer *out, const struct names *only);
void metrics_count_refusal(const struct queued_request *request, enum error_code code);
void metrics_declare(struct buffer *out, const char *name, const char *type, const char *help);
