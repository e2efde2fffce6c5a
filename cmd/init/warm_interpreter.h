/*
 * An interpreter channel: a Python that is started before its job, and held in python/warm_interpreter.py. A sandbox
 * has at most one. It runs as the job's user under the job's filter, so the init trusts nothing that it says.
 */
#pragma once

#include "cmd/init/spawn.h"

struct operation *warm_interpreter_open(uint32_t channel);
/* Lets it go on as the job, and hands over its process and the init's ends of its pipes. False if there is none. */
bool warm_interpreter_release(const struct command *job, struct child *child, int pipes[3]);
/* For one that is a template; see template_fork. False if there is none. */
bool warm_interpreter_fork(struct command *job, struct child *child, int job_ends[3]);
