/* Files outside a session's volume count as its memory, and running out of that would end its sandbox. So what does not
 * fit is refused. */
#pragma once

#include "runtime/sandbox/sandbox.h"

/* How many bytes of files the sandbox can take in now. */
uint64_t sandbox_room(struct sandbox *sandbox);
/* Whether a file at that path would count as memory, unless a link leads elsewhere. */
bool sandbox_keeps_in_memory(const struct sandbox *sandbox, const char *path);
/* Fails if what the plan puts into the sandbox does not fit. */
int sandbox_check_room(struct sandbox *sandbox, const struct process_plan *plan, struct error *err);
void sandbox_explain_lack_of_room(uint64_t room, struct error *err);
