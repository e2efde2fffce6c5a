/* Carrying a job's stdin, stdout and stderr between its channel and its pipes or terminal. */
#pragma once

#include "cmd/init/command.h"
#include "cmd/init/terminal.h"

/* Its descriptors take the first three places of the operation that it belongs to. */
struct process_stdio {
    uint32_t channel;
    int fds[3]; /* the init's ends, by the job's descriptor numbers. A terminal has no third */
    struct terminal terminal;
    struct buffer input, echo;
    bool input_has_ended;
    char last_typed;
    uint64_t left_to_drain[3]; /* once the job has ended */
};

struct process_stdio process_stdio_make(uint32_t channel);
/* Makes the pipes or the terminal that `start` asks for. Sets errno. The caller closes the job's ends. */
int process_stdio_open(struct process_stdio *stdio, const struct command *command, int job_ends[3]);
/* Takes FRAME_DATA, FRAME_END and FRAME_RESIZE, and ignores any other frame. */
void process_stdio_take_frame(struct process_stdio *stdio, const struct frame *frame);
/* While the job runs. */
void process_stdio_carry(struct process_stdio *stdio, struct operation *operation, const short ready[WATCHED_MAX]);

/* When the job has ended. Processes that outlive it may go on writing, so only so much more is sent. */
void process_stdio_end(struct process_stdio *stdio);
/* Sends what has been written by now. Returns false if the channel has to be waited for first. */
bool process_stdio_drain(struct process_stdio *stdio);
/* Whether some process may still write. */
bool process_stdio_is_open(const struct process_stdio *stdio);
/* Drops what is written after the channel has closed, so that the writer is neither held up nor killed by SIGPIPE. */
void process_stdio_discard(struct process_stdio *stdio, struct operation *operation, const short ready[WATCHED_MAX]);
void process_stdio_close(struct process_stdio *stdio);
