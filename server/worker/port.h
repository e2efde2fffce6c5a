/* A caller's connection to a port of its session: the bytes between the request's events and the supervisor. */
#pragma once

#include "server/worker/active_request.h"

void start_port(struct active_request *request);
