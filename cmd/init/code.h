/*
 * A job's code where it must not be among the workspace's files. It lies in SANDBOX_CODE, beside a link to each entry
 * of the workspace, so that what the code looks for beside itself is found in any language. Python and Node also get a
 * hook, with which they search the workspace itself and so find what the job writes while it runs.
 */
#pragma once

#include "cmd/init/command.h"

/* One job's file there. A zeroed one is none. */
struct code {
    char *path;
    bool has_own_directory; /* the job does, so it is not to be moved to the workspace */
    bool enters_workspace;
};

/* Opens a new file for a job's code, under another name if a running job has this one. Sets errno. */
int code_create(struct code *code, const char *name);
/* If the job has such a file, makes the links, and points the command at the file and at the hook for its language. */
void code_prepare(const struct code *code, struct command *command);
/* Frees the memory that the code takes. */
void code_remove(struct code *code);
/* So that a later job cannot see what an earlier one had in the workspace. */
void code_remove_links(void);
