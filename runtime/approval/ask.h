/* The two ways to put the question. */
#pragma once

#include "runtime/approval/approval.h"

enum answer { ANSWER_APPROVED, ANSWER_REFUSED, ANSWER_FAILED, ANSWER_TIMEOUT, ANSWER_CANCELLED };

struct asking {
    const char *id;
    const struct approved_job *job;
    int cancel;
    int64_t deadline;
    struct buffer *comment; /* gets what the approver said, or why it failed */
};

enum answer ask_command(const struct asking *asking);
enum answer ask_terminal(const struct asking *asking);
/* True once `fd` can be read. Otherwise `interruption` says why not. */
bool ask_wait(int fd, int cancel, int64_t deadline, enum answer *interruption);
