/* The user's own terminal, while a job with a terminal has it. */
#pragma once

#include "runtime/wire/layout.h"

/* Its size, or the usual one if there is none. */
struct terminal_size own_terminal_size(void);
/*
 * Passes every key on as it is typed, Ctrl-C included, if stdin is a terminal that this process is in the foreground
 * of. Returns a descriptor that yields a struct terminal_size at each change of size, or -1.
 */
int own_terminal_hand_over(void);
/* Does nothing unless it was handed over. */
void own_terminal_take_back(void);
