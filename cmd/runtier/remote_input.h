/* Sending stdin, and the terminal's changes of size, to a job that is running on a server. */
#pragma once

#include "runtime/base/spool.h"
#include "server/client/client.h"

/* Zero it, and set `first` if any of stdin has been read already. */
struct remote_input {
    struct bytes first;
    bool has_terminal; /* the job has one, and its output is shown as it comes */
    pid_t sender;
};

/*
 * A child process does the sending, so that neither direction can hold up the other. If it cannot deliver stdin, it
 * says so and cancels the job. `run` is the request that started the job, and `reply` is that request's.
 */
int remote_input_start(struct remote_input *input, const struct client_request *run, const struct http_reply *reply,
                       const char *run_id, struct error *err);
void remote_input_stop(struct remote_input *input);
