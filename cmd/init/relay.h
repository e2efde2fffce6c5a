/* Running one job: carrying its three streams between its pipes and the channel until it ends. */
#pragma once

#include "cmd/init/spawn.h"

struct wire_exit relay_run_job(struct channel *channel, struct job *job, int wake_fd);
