/* Who runs runtier. Without root, it goes into a user namespace in which that user is 0. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* What an id that has no place in a user namespace looks like. */
enum { OVERFLOW_ID = 65534 };

/* To be called just before entering that namespace. */
void user_remember(void);
bool user_is_namespaced(void);
/* As the host knows it. */
uid_t user_id(void);
