/* `runtier run` with --socket or --url: sends the job to a server, and reads its result back. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/sandbox/job_io.h"

/* Builds the request from the command line and all of stdin. */
int remote_prepare(struct request *request, const struct invocation *invocation, struct error *err);
/*
 * Streams the output and delivers the files as `io` says. `*answer` is the server's JSON result, allocated in the arena
 * of `result`. `result` gets the fields that are needed to print the verdict.
 */
int remote_run(const struct invocation *invocation, const struct request *request, const struct job_io *io,
               struct result *result, const struct node **answer, struct error *err);
/* Writes the server's result, but with the verdict of `result` if the files could not be delivered. */
void remote_write_result(struct json *json, const struct node *answer, const struct result *result);
