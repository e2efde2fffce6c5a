/* The two ways to ask for approval: by running a command, and on the terminal. */
#pragma once

#include "runtime/approval/approval.h"

enum answer { ANSWER_APPROVED, ANSWER_REFUSED, ANSWER_FAILED, ANSWER_TIMEOUT, ANSWER_CANCELLED };

struct ask_context {
    const char *id;
    const struct approved_job *job;
    const struct audit_log *audit; /* says who is asking */
    int cancel;
    int64_t deadline;
    struct buffer *comment; /* receives the approver's comment, or the reason for a failure */
};

enum answer ask_command(const struct ask_context *context);
enum answer ask_terminal(const struct ask_context *context);
/* Returns true once `fd` can be read. Otherwise `interruption` says whether the wait timed out or was cancelled. */
bool ask_wait(int fd, int cancel, int64_t deadline, enum answer *interruption);
