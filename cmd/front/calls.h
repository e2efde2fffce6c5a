/* Sending a call to the monitor. Each returns the socket on which its reply will come, or -1. */
#pragma once

#include "cmd/front/request_reader.h"
#include "server/protocol/protocol.h"

int call_plainly(const struct call *call);
/* Uses up the request's JSON text. If that is malformed, the call is a refusal. */
int call_with_json(struct call *call, struct request_reader *reader);
/* The monitor says even this, since an unknown caller is to learn nothing else. */
int call_to_refuse(struct call *call, const struct error *fault);
