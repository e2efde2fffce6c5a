/*
 * What a job can leave in the kernel once all of its processes have gone: System V objects, message queues, sockets
 * that were sent over each other, and closed connections that still hold a port. The init cannot remove all of those,
 * so it only finds them, and the host then replaces the sandbox.
 */
#pragma once

#include <stdbool.h>

/* Before any process is started. */
void leftovers_begin(void);
/* Notes what is there without a job. Sets errno. */
int leftovers_save(void);
/* Also true if the init cannot tell. */
bool leftovers_exist(void);
