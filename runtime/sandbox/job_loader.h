/* Describing a job to the init: its command, and its files a piece at a time so that they stream. */
#pragma once

#include "runtime/policy/backend.h"
#include "runtime/policy/plan.h"
#include "runtime/wire/link.h"

/* Zero it, and set `plan` and `host_fd` to -1. */
struct job_loader {
    const struct process_plan *plan;
    size_t directories_opened, files_sent;
    bool is_in_file;
    struct bytes rest; /* of that file */
    int host_fd;
};

/* Sends the arguments, the variables and the filter. */
void job_send_command(struct link *link, uint32_t channel, const struct process_plan *plan,
                      const struct buffer *filter);
/* Sends the next piece of the files, for which the channel must have window. Returns 0 once there is none. */
int job_loader_send_more(struct job_loader *loader, struct link *link, uint32_t channel, struct error *err);
void job_loader_close(struct job_loader *loader);

struct wire_start job_describe_start(const struct backend *backend, const struct limits *limits,
                                     const struct process_plan *plan);
/* The frames that a supervisor would send, for the init of a written bundle. */
int job_write_file(struct buffer *out, const struct backend *backend, const struct limits *limits,
                   const struct process_plan *plan, const struct buffer *filter, struct error *err);
