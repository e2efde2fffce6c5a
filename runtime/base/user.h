/* The identity of the user who runs runtier. Without root, runtier enters a user namespace in which that user is 0. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The uid and gid of the account `nobody`. */
enum { NOBODY = 65534 };
/* The kernel reports this id for any id that a user namespace does not map. */
enum { OVERFLOW_ID = 65534 };

/* Records the real uid. Call it just before entering that namespace. */
void user_remember(void);
bool user_is_namespaced(void);
/* Returns the user's uid on the host. */
uid_t user_id(void);
