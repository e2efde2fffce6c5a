/* One sandbox as the supervisor sees it, from its launch to a waiting init, and its end. */
#pragma once

#include "runtime/sandbox/keeper.h"
#include "runtime/sandbox/limit_files.h"
#include "runtime/sandbox/stubs.h"
#include "runtime/wire/frame.h"

struct sandbox {
    const struct runtime_class *class;
    const struct secrets *secrets;
    struct lease lease;
    struct cgroup cgroup;
    struct egress egress;
    struct limit_files limit_files;
    struct stubs stubs;
    pid_t keeper;
    int keeper_fd, line, to_init, from_init, diagnostics;
    int mount_namespace; /* the runtime's, if the launch `remounts` */
    int64_t start_deadline;
    struct frame_reader reader;
    struct buffer said; /* the start of what the runtime wrote to stderr */
    struct kernel_identity kernel;
    bool oom_noticed, end_noticed; /* by its backend */
    bool was_waiting;              /* for its job, rather than started for it */
    bool lasts;                    /* beyond its job */
    bool is_killed;
    bool has_begun_a_job; /* or may have: the frame that starts one was made */
    /* What is not the job's: what it held when empty (0 until that is measured), and a pool's preloaded modules. */
    uint64_t idle_memory, preloaded_memory;
    uint64_t interpreter_memory; /* of a waiting Python, without its preloads; it counts as the job's */
    struct host_limits limits;   /* in force; 0 where there is none yet */
};

#define SANDBOX_CLOSED \
    ((struct sandbox){.lease = LEASE_CLOSED, \
                      .cgroup = CGROUP_CLOSED, \
                      .egress = EGRESS_CLOSED, \
                      .limit_files = LIMIT_FILES_CLOSED, \
                      .mount_namespace = -1, \
                      .keeper_fd = -1, \
                      .line = -1, \
                      .to_init = -1, \
                      .from_init = -1, \
                      .diagnostics = -1})

/* Returns at once. It fills in the launch's id, cgroup and host ids. Release the sandbox whether or not it fails. */
int sandbox_launch(struct sandbox *sandbox, struct launch launch, const struct audit_log *audit, struct error *err);
/* Waits until the init is ready for a job, and checks that it is on the kernel that its backend promises. */
int sandbox_await(struct sandbox *sandbox, int cancel_fd, struct error *err);

void sandbox_read_diagnostics(struct sandbox *sandbox);
void sandbox_read_notices(struct sandbox *sandbox);
/* ERROR_SANDBOX_FAILED, with what the runtime said. */
int sandbox_fail(struct sandbox *sandbox, const char *what_happened, struct error *err);

/* Brings the host's limits to those that a job with these gets. A `cpus` of 0 leaves that one as it is. */
int sandbox_limit(struct sandbox *sandbox, const struct limits *limits, struct error *err);
/* Sets those that are not 0. */
int sandbox_set_host_limits(struct sandbox *sandbox, struct host_limits limits, struct error *err);
/* Brings up to date what the job reads of its use of memory and CPU time. */
void sandbox_show_use(struct sandbox *sandbox);
bool sandbox_ran_out_of_memory(struct sandbox *sandbox);
/* False if a process that a job would need has ended, or has been killed and is about to. */
bool sandbox_is_whole(struct sandbox *sandbox);

/* Kills every process from outside, and waits for that. The cgroup can still be read. */
void sandbox_kill(struct sandbox *sandbox);

enum teardown { TEARDOWN_IN_BACKGROUND, TEARDOWN_WAIT };
void sandbox_release(struct sandbox *sandbox, enum teardown teardown);
