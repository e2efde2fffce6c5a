/* Who the init is, and who it acts as. */
#pragma once

#include "cmd/init/channel.h"

/* Leaves the init with SETUID, SETGID and KILL, and its children with no way to gain any capability. */
void identity_settle(struct channel *channel);

/*
 * Takes the job's effective ids, and loses its capabilities, until identity_resume. The real and saved ids stay 0, so
 * the job's user still can neither signal nor inspect the init.
 */
void identity_borrow_job_user(struct channel *channel);
void identity_resume(struct channel *channel);
