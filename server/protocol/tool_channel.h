/*
 * The protocol between `runtier mcp` and its front, which reads the model's JSON-RPC. A tool request cannot name a
 * role, a session or any limit but a shorter timeout, so a compromised front can do only what the model could.
 *
 * The front first gets one answer, with the role's settings. Then it sends one request at a time, and each but a cancel
 * gets one answer. Requests and answers are both a head followed by `length` bytes.
 */
#pragma once

#include <stdint.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"
#include "runtime/base/path.h"

enum {
    TOOL_CHANNEL_FD = 3,
    TOOL_MESSAGE_MAX = 32 << 20,
    TOOL_ANSWER_MAX = 512 << 20,
    /* Of a file, only this much is read at once. It is also the largest image that is shown. */
    TOOL_READ_MAX = 3 << 20,
};

enum tool_operation {
    TOOL_RUN,         /* the code follows; a result comes back, with the workspace's images */
    TOOL_RUN_COMMAND, /* the same for a command line, in the directory and with the variables that the last one left */
    TOOL_LIST_IMAGES, /* the same for a job that does nothing */
    TOOL_WRITE,       /* the contents follow */
    TOOL_READ,        /* the contents from `offset` on come back */
    TOOL_START_PROCESS, /* the command line follows; the process's description comes back */
    TOOL_LIST_PROCESSES,
    TOOL_READ_PROCESS,  /* the events of its output from `offset` on come back */
    TOOL_WRITE_PROCESS, /* the input follows */
    TOOL_STOP_PROCESS,
    TOOL_CANCEL,
};

struct tool_request {
    uint64_t length, operation, timeout_ms, offset;
    char name[WORKSPACE_PATH_MAX + 8]; /* the language, the path or the process's id */
};

struct tool_answer {
    uint64_t length, file_bytes;
    uint32_t was_paused; /* the session's processes and variables had gone before this request */
    struct error ending; /* if its code is set, the session had ended, so this request got a new one */
    struct error error;
};

/* Whether the answer to it is a job's result. */
bool tool_operation_is_job(uint64_t operation);

/* `head` is a request or an answer, whose `length` this sets. These wait, and fail once the other end has gone. */
int tool_send(int channel, void *head, size_t head_size, const struct buffer *rest);
int tool_receive(int channel, void *head, size_t head_size, size_t rest_max, struct buffer *rest);
