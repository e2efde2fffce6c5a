/* Cancels a remote job that has a key. Unlike other jobs, such a job keeps running when its connection closes. */
#pragma once

#include "server/client/client.h"

/*
 * `call` is the job's request, which has been sent in full, and `reply` is its reply, which need not have begun. On
 * success the job has been cancelled or has ended, and the reply will say which. On failure the error says that the job
 * may still be running.
 */
int cancel_by_key(const struct client_request *call, const char *key, const struct http_reply *reply,
                  struct error *err);
