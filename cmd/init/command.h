/* What the host has said about a process that is to be started. */
#pragma once

#include "cmd/init/init.h"
#include "runtime/base/names.h"
#include "runtime/wire/accounts.h"

/* A zeroed one is empty. The arena holds everything. */
struct command {
    struct arena arena;
    struct names argv, env;
    void *filter;
    size_t filter_bytes;
    struct wire_start start;
    const char *directory;             /* where it starts, if it has chosen that */
    const char *workdir;               /* where it starts otherwise, if not in the workspace */
    const struct account_ids *account; /* NULL for the sandbox's */
};

/* Takes FRAME_ARG, FRAME_ENV, FRAME_CWD, FRAME_WORKDIR, FRAME_FILTER or FRAME_START, and ignores any other frame. */
void command_take_frame(struct command *command, const struct frame *frame);
/* NULL if it is not set. */
const char *command_variable(const struct command *command, const char *name);
/* Puts the value at the front of a variable that holds a list, or sets the variable. */
void command_prepend_to_variable(struct command *command, const char *name, const char *value, char separator);
