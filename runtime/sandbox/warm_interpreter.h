/* The host's side of an interpreter that is started before its job, and the test of whether a job could tell. */
#pragma once

#include "runtime/sandbox/supervisor.h"

/* A zeroed one is not waiting. */
struct warm_interpreter {
    const struct names *template_preloads; /* set before it starts if it is to be a batch's template; else NULL */
    struct operation operation;
    struct supervisor *supervisor;
    uint32_t channel;
    bool is_waiting, has_answered;
    const struct plan *plan; /* that it was started for */
    struct buffer facts;     /* lines, as cmd/init/python/warm_interpreter.py gives them, after a first newline */
    uint64_t own_bytes;      /* what it holds without its preloads */
};

/*
 * It gets neither secrets nor a network, since no job has been allowed yet. `plan` must have its image's variables, and
 * outlive the interpreter. If Python does not start or a module does not load, that is only a `warning`: the sandbox
 * can still run any job.
 */
int warm_interpreter_start(struct warm_interpreter *python, struct supervisor *supervisor, const struct plan *plan,
                           const struct buffer *filter, int cancel_fd, struct error *warning, struct error *err);
/* Whether the job is one that any warm interpreter could serve. */
bool warm_interpreter_suits(const struct plan *plan);
/* Whether the job would find all as in a cold run, but for the preloads. */
bool warm_interpreter_can_serve(const struct warm_interpreter *python, const struct plan *plan);
/* Ends it, to make way for a job with these limits that it cannot serve. */
int warm_interpreter_dismiss(struct warm_interpreter *python, const struct limits *limits, struct error *err);
