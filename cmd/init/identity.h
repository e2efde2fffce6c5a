/* The init's own privileges, and acting as a job's user. */
#pragma once

#include "runtime/wire/accounts.h"

/*
 * Leaves the init with the few capabilities that it needs, and its children with no way to gain any outside a user
 * namespace of their own. `account` is NULL for the built-in one; see SANDBOX_ACCOUNT_FLAG.
 */
void identity_drop_privileges(const struct account_ids *account, bool is_in_pod);
/* The sandbox's account, with the ids that its jobs see. */
const struct account_ids *identity_account(void);
/* Whether jobs run in a user namespace of their own. */
bool identity_is_nested(void);
/* Whether the sandbox's account is root, so that a job may pick another. */
bool identity_is_root(void);

/*
 * Takes the effective ids of the sandbox's account, and no more power over files than that has, until identity_use_own.
 * The real and saved ids stay 0, so a job still can neither signal nor inspect the init. None of these costs anything
 * if it changes nothing.
 */
void identity_use_job_user(void);
/* The same, but what the init makes belongs to `owner`, unless that is NULL. */
void identity_use_job_user_for(const struct account_ids *owner);
/* Acts as the jobs' root, whichever account the sandbox has. On Linux, that user owns their namespace. */
void identity_use_job_root(void);
void identity_use_own(void);

/* For a child that is in the jobs' namespace, or is to run as the built-in account. Sets errno. */
int identity_become(const struct account_ids *account);
