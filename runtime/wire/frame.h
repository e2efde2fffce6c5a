/*
 * The protocol between the supervisor and the init, over the init's stdin and stdout. A frame is an 8-byte header
 * (kind and payload length, little-endian 32-bit each) and its payload. docs/architecture.md shows a conversation.
 *
 * An idle init takes three kinds of work, in any order and any number of times: receive a file, run a job, send back
 * files. That is all a pool or a session needs. It never has to close a stream to say something, which Kata cannot do.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/attributes.h"
#include "runtime/base/buffer.h"
#include "runtime/wire/layout.h"

enum {
    WIRE_VERSION = 2,
    FRAME_HEADER_BYTES = 8,
    FRAME_PAYLOAD_MAX = 128 * 1024,
    FRAME_CHUNK_BYTES = 64 * 1024,
    /* Unacknowledged input is bounded, so that a job that does not read cannot hold up FRAME_KILL. */
    STDIN_WINDOW_BYTES = 256 * 1024,
    COLLECT_FILES_MAX = 10000,
    /* The longest target that is reported for a link. The host holds one for each skipped file. */
    COLLECT_LINK_MAX = 1024,
};

enum frame_kind {
    /* Either way */
    FRAME_FILE_BEGIN = 1, /* struct wire_file, then the path */
    FRAME_FILE_DATA,      /* bytes */
    FRAME_FILE_END,

    /* To the init */
    FRAME_ARG,    /* text: one more argument for the next job */
    FRAME_ENV,    /* text: NAME=VALUE */
    FRAME_FILTER, /* the BPF program */
    FRAME_SYNC,   /* asks for FRAME_READY once all before it is done */
    FRAME_START,  /* struct wire_start */
    FRAME_STDIN,  /* bytes */
    FRAME_STDIN_END,
    FRAME_KILL,
    FRAME_PATTERN, /* text: one more pattern for the next FRAME_COLLECT */
    FRAME_COLLECT, /* struct wire_collect */

    /* From the init */
    FRAME_HELLO, /* struct wire_hello */
    FRAME_READY,
    FRAME_STDOUT,    /* bytes */
    FRAME_STDERR,    /* bytes */
    FRAME_STDIN_ACK, /* struct wire_ack */
    FRAME_EXIT,      /* struct wire_exit; no process of the job is left, and all its output has been sent */
    FRAME_SKIPPED,   /* struct wire_skipped, then the path, then a link's target */
    FRAME_COLLECTED,
    FRAME_FAILED, /* text; the init then exits */

    /* The network */
    FRAME_NETWORK, /* to the init: the 16-bit ports to relay from 127.0.0.1 */
    FRAME_TUNNEL,  /* either way while a job runs: bytes of tunnel.h. To the init, none means that the broker is gone */

    /* For pools and sessions: to the init */
    FRAME_PREPARE,    /* struct wire_start; like FRAME_START, but Python stops before it opens its script */
    FRAME_PRELOAD,    /* text: modules for it to import, with spaces between */
    FRAME_DISMISS,    /* ends it */
    FRAME_FILE_ABORT, /* in place of FRAME_FILE_END */
    /* and from it */
    FRAME_PREPARED,   /* struct wire_prepared, then what it says of itself, or why it has ended */
    FRAME_NOT_STORED, /* text; in place of FRAME_READY or a job, if a file did not fit. The job is forgotten */

    FRAME_DIRECTORY, /* from the init: struct attributes, then the path of one that is collected, before its files */

    FRAME_KIND_END,
};

/* Both architectures are little-endian and these have no padding, so they travel as they are. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");

struct kernel_identity {
    char boot_id[40]; /* empty if the kernel has none */
    char release[68];
    char version[68];
};

struct wire_hello {
    uint32_t version;
    struct kernel_identity kernel;
};

struct wire_file {
    uint64_t size;
    struct attributes attributes;
    /* These are to the init only. */
    uint32_t type;          /* enum file_type */
    uint32_t follows_links; /* it is written where a link in its path leads, instead of replacing that */
};

enum python_use {
    PYTHON_OWN,     /* the job is a new process, whatever its language */
    PYTHON_WARM,    /* it is the interpreter that FRAME_PREPARE started */
    PYTHON_SESSION, /* it runs in the interpreter that keeps the variables of a session */
};

struct wire_prepared {
    uint32_t is_waiting;
};

struct wire_start {
    uint64_t timeout_ms;
    uint64_t process_limit; /* for RLIMIT_NPROC; UINT64_MAX where a cgroup counts processes */
    uint64_t output_limit;  /* for a written bundle, which has no host to keep it */
    uint64_t in_guest;      /* the kernel is a guest's, whose OOM kills are all the job's, and unknown to the host */
    uint64_t disk_to_check; /* if not 0, the init makes sure that the runtime has kept this limit */
    uint64_t memory_bytes;  /* for the job to see, like `cpus`; the host enforces both */
    uint32_t cpus;
    uint32_t imitated_cpus; /* the kernel's CPUs are not real ones, so an affinity pins nothing */
    uint32_t python;        /* enum python_use */
    uint32_t script_index;  /* among the arguments */
};

struct wire_ack {
    uint32_t bytes;
};

enum job_ending { ENDED_EXITED, ENDED_SIGNALED, ENDED_DEADLINE, ENDED_KILLED, ENDED_EXEC_FAILED, ENDED_END };

enum exit_flag { EXIT_SAW_OOM_KILL = 1, EXIT_LOST_VARIABLES = 2 };

struct wire_exit {
    uint16_t ending;
    uint16_t flags;
    uint32_t value; /* the exit code, the signal or exec's errno */
    uint64_t peak_resident_bytes;
    uint64_t wall_ns;
};

struct wire_collect {
    uint64_t budget_bytes;
};

enum skip_reason {
    SKIP_SYMLINK,
    SKIP_DIRECTORY,
    SKIP_SPECIAL,
    SKIP_UNREADABLE,
    SKIP_BAD_NAME,
    SKIP_TOO_LARGE,
    SKIP_TOO_MANY,
    SKIP_END,
};

struct wire_skipped {
    uint32_t reason;
    uint32_t path_length;
};

struct frame {
    enum frame_kind kind;
    const char *payload; /* valid until its reader is next filled */
    size_t length;
};

/* The payload is `head` followed by `body`; either may be empty. */
void frame_append(struct buffer *out, enum frame_kind kind, const void *head, size_t head_length, const void *body,
                  size_t body_length);
void frame_append_text(struct buffer *out, enum frame_kind kind, const char *text);
void frame_append_empty(struct buffer *out, enum frame_kind kind);

struct frame_reader {
    struct buffer bytes;
    size_t taken;
};

/* One read. Returns what read does. */
long frame_reader_fill(struct frame_reader *reader, int fd);
/* 1 with a frame, 0 if more bytes are needed, -1 if the kind is unknown or the length does not suit it. */
int frame_next(struct frame_reader *reader, struct frame *frame);
/* Copies the fixed part, whose presence frame_next has checked. */
void frame_head(const struct frame *frame, void *head, size_t size);
/* What follows the fixed part, as a string; NULL if it has a NUL in it. */
char *frame_text(struct arena *arena, const struct frame *frame);

void kernel_identify(struct kernel_identity *kernel);
bool kernel_is_same(const struct kernel_identity *a, const struct kernel_identity *b);
