/* Cancelling a job that has a key. Unlike any other, it goes on when its connection closes. */
#pragma once

#include "server/client/client.h"

/*
 * `call` is the request, which has been sent whole, and `reply` its reply, which need not have begun. On success the
 * job has been cancelled or has ended, and the reply will say which. Otherwise the error says that the job may go on.
 */
int cancel_by_key(const struct client_request *call, const char *key, const struct http_reply *reply,
                  struct error *err);
