/* Deciding how a job ended, from what its init and the host have each seen. */
#pragma once

#include "runtime/sandbox/job.h"

/* Sets the result's status and error. */
void job_give_verdict(struct job *job);
