/* How a job ended, in words. The MCP server and the Python executors pass on the result's `notes`, and add none. */
#pragma once

#include "runtime/result/result.h"

#define NOTE_OF_LOST_STATE \
    "Variables, processes or files in memory from earlier calls did not survive; make again what you need."

/* Appends a line, without its end, for a person at the command line. Appends nothing if the job exited. */
void verdict_for_terminal(struct buffer *out, const struct result *result);
/* The member `notes`: what the exit code and the output do not say, in sentences that a model can act on. */
void result_write_notes(struct json *json, const struct result *result);
