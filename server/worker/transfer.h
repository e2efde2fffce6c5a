/* Streaming one file into or out of a session's workspace, between a front and an operation of the supervisor. */
#pragma once

#include "server/worker/active_request.h"

/* Each starts an operation in the session's loop, and returns. */
void start_upload(struct active_request *request);
void start_download(struct active_request *request);
