/* Sending a call to the monitor. Each returns the socket on which its reply will come, or -1. */
#pragma once

#include "cmd/front/request_reader.h"
#include "server/protocol/protocol.h"

int submit_plain(const struct request_message *message);
/* Uses up the request's JSON text. If that is malformed, the call is a refusal. */
int submit_json(struct request_message *message, struct request_reader *reader);
/* The monitor says even this, since an unknown caller is to learn nothing else. */
int submit_refusal(struct request_message *message, const struct error *fault);
