/* Writes the descriptions of roles, sessions, snapshots, processes and runs as JSON. */
#pragma once

#include "cmd/front/renderer.h"

/* Takes one off the rest of the renderer's event. Fails if it is malformed. */
int render_next_description(struct renderer *renderer);
/* The same for a process, whose object it leaves open for the result. */
int render_open_process(struct renderer *renderer);
/* The key of the list in the answer to an event that has several. */
const char *description_list_name(enum event_kind kind);
