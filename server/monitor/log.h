/* The server's own log: one JSON object a line on stderr. It has no code, input, output, key or token. */
#pragma once

#include "server/monitor/queue.h"

/* `pairs` are keys and values in turn. */
void log_event(const char *level, const char *event, const char *const *pairs);
/* `report` is NULL if no worker had the request. `failure` is as for status_label. */
void log_request(const struct queued_request *request, enum error_code failure, const struct worker_report *report,
                 const struct error *err);
/* From now on only warnings and errors are logged, and no requests. */
void log_only_problems(void);
