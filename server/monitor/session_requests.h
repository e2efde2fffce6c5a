/* The handlers of the operations on whole sessions. */
#pragma once

#include "server/monitor/queue.h"

void sessions_create(struct queued_request *request);
void sessions_fork(struct queued_request *request);
void sessions_copy(struct queued_request *request);
void sessions_pause(struct queued_request *request);
void sessions_delete(struct queued_request *request);
void sessions_get(struct queued_request *request);
void sessions_change(struct queued_request *request);
void sessions_list(struct queued_request *request);
