/* Sending a detached process's output from an offset. A slow client only falls behind, and is told what it has missed.
 */
#pragma once

#include "server/worker/active_request.h"

void start_follower(struct active_request *request);
