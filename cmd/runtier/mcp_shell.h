/*
 * Makes a series of shell jobs behave like one shell, by saving its directory and exported variables in the sandbox.
 * clients/python/src/runtier/_shell.py does the same for the frameworks' adapters.
 */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/node.h"

enum shell_state_use { SHELL_RESTORES, SHELL_RESTORES_AND_SAVES };

/* Appends a script for bash or sh that runs the command. `secrets` is the list in the session's description. */
void shell_write_script(struct buffer *script, const struct buffer *command, enum shell_state_use use,
                        const struct node *secrets);
