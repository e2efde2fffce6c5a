/*
 * A client of one containerd shim v2, with no containerd. While it waits for anything it also serves what a shim
 * expects of its daemon: the events socket, and a reader for its logs. Every wait has a deadline.
 */
#pragma once

#include "backends/local/shim/events.h"
#include "runtime/base/names.h"

struct shim_settings {
    const char *program;
    struct names args;   /* the runtime class's flags for the shim */
    const char *id;      /* the container's id */
    const char *bundle;  /* absolute, with config.json; the shim keeps files there */
    const char *sockets; /* a private directory with a short path */
    const char *syslog;  /* where to offer a syslog socket, which Kata needs; NULL for nowhere */
    int cancel;          /* once it is readable, waits fail with ERROR_CANCELLED; -1 for none */
};

/* A call that has been sent. It must stay in place until it is answered or the shim is closed. */
struct shim_call {
    struct shim_call *next;
    const char *method;
    uint32_t stream;
    bool answered;
    int status;           /* gRPC's code; 0 is success */
    struct buffer answer; /* the reply's message or, after a failure, its text */
};

struct shim {
    struct shim_settings settings;
    const char *service;
    char address[128]; /* the path of its socket */
    int connection, logs[2];
    struct buffer in;
    uint32_t last_stream;
    struct shim_call *pending;
    struct shim_events events;
};

/* Runs the shim's `start`, and connects to it. Close the shim whether or not this fails. */
int shim_start(struct shim *shim, const struct shim_settings *settings, int64_t deadline, struct error *err);
/*
 * Connects to a shim that another process has started, using that process's `service` and `address`. Close the shim
 * either way.
 */
int shim_join(struct shim *shim, const struct shim_settings *settings, const char *service, const char *address,
              struct error *err);
/* Runs the shim's `delete` command, which cleans up after a shim that has crashed. */
int shim_clear_crashed(struct shim *shim, int64_t deadline, struct error *err);
void shim_close(struct shim *shim);

/* Sends a call without waiting. A deadline of INT64_MAX gives the shim no timeout, as Wait needs. */
int shim_send(struct shim *shim, struct shim_call *call, const char *method, const ProtobufCMessage *request,
              int64_t deadline, struct error *err);
/*
 * Waits until something happens, and deals with it. Returns 1 if `extra` (which may be -1) is readable. After a failure
 * other than ERROR_CANCELLED or the deadline, `connection` is -1.
 */
int shim_pump(struct shim *shim, int extra, int64_t deadline, struct error *err);
/* Sends a call and waits for it to succeed. If `answer` is not NULL, it gets the reply's message. */
int shim_call(struct shim *shim, const char *method, const ProtobufCMessage *request, struct buffer *answer,
              int64_t deadline, struct error *err);
