/* The init's own privileges, and acting as the job's user. */
#pragma once

/* Leaves the init with SETUID, SETGID and KILL, and its children with no way to gain any capability. */
void identity_drop_privileges(void);

/*
 * Takes the job's effective ids, and loses its capabilities, until identity_use_own. The real and saved ids stay 0, so
 * the job's user still can neither signal nor inspect the init. Neither costs anything if it changes nothing.
 */
void identity_use_job_user(void);
void identity_use_own(void);
