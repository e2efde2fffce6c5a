/* `runtier run` with --socket or --url: sends the job to a server, and reads its result back. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/sandbox/job_io.h"

/*
 * Builds the request from the command line and stdin. If there is more of stdin to come while the job runs, this sets
 * `*is_interactive`, and the request's input is only the start of it. With that NULL, stdin is read only for -i.
 */
int remote_prepare(struct request *request, const struct invocation *invocation, bool *is_interactive,
                   struct error *err);
/* The bytes of an event or a file, from its `text` or `base64`. */
struct bytes remote_contents(struct arena *arena, const struct node *map);
/*
 * Streams the output and delivers the files as `io` says. `*answer` is the server's JSON result, allocated in the arena
 * of `result`. `result` gets the fields that are needed to print the verdict.
 */
int remote_run(const struct invocation *invocation, const struct request *request, bool is_interactive,
               const struct job_io *io, struct result *result, const struct node **answer, struct error *err);
/* Writes the server's result, but with the verdict of `result` if the files could not be delivered. */
void remote_write_result(struct json *json, const struct node *answer, const struct result *result);
