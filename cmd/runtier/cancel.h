/* Turns SIGINT, SIGTERM and SIGHUP into a descriptor, so that a command can end its work in good order. */
#pragma once

#include <stdbool.h>

/* Returns the descriptor, which is readable after such a signal. The signal also ends a read, such as that of stdin. */
int cancel_watch(void);
bool cancel_is_requested(void);
/* From now on the first signal interrupts no call, which would drop bytes from the middle of a result. A second ends
 * the process. */
void cancel_let_writes_finish(void);
