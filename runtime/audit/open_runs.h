/*
 * The runs of one sandbox whose results the audit log is waiting for. They are kept in a file that is named after the
 * sandbox, and locked for as long as anyone is looking after it. Whoever can take the lock may clear up after it.
 */
#pragma once

#include "runtime/audit/log.h"
#include "runtime/base/digest.h"

struct open_runs {
    char id[RANDOM_ID_LENGTH + 1]; /* the sandbox's */
    int dir, file;
    const char *state_path, *folder;
    struct buffer ids; /* what the file holds: the runs' ids, and zeros where one has been closed */
};

#define OPEN_RUNS_CLOSED ((struct open_runs){.dir = -1, .file = -1})

/* Chooses the sandbox's id, and makes its file in that folder of the state directory. */
int open_runs_create(struct open_runs *runs, const struct state *state, const char *folder, struct error *err);
int open_runs_note(struct open_runs *runs, const char *run_id, bool is_open, struct error *err);
/* Records each open run as interrupted, and removes the file. */
int open_runs_clear(const struct open_runs *runs, const struct audit_log *audit, struct error *err);
void open_runs_close(struct open_runs *runs);

/* Removes whatever else the sandbox has left behind. */
typedef int (*leftover_remover)(const void *context, const char *sandbox_id, struct error *err);
/* Clears every file of the folder that nobody holds, and adds their number to `*cleared`. `remove` may be NULL. */
int open_runs_sweep(const struct audit_log *audit, const char *folder, leftover_remover remove, const void *context,
                    size_t *cleared, struct error *err);
