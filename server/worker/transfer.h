/* The operations on a session's files, between a front and an operation of the supervisor. */
#pragma once

#include "server/worker/active_request.h"

/* Each starts an operation in the session's loop, and returns. */
void start_upload(struct active_request *request);
void start_reading(struct active_request *request);
void start_watch(struct active_request *request);
void start_change(struct active_request *request);
