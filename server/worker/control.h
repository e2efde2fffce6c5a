/* What the monitor and a worker say to each other over the worker's control socket. */
#pragma once

#include "runtime/audit/log.h"
#include "runtime/policy/pool_key.h"
#include "runtime/result/result.h"
#include "server/keys/results.h"
#include "server/protocol/protocol.h"

/* The call's head follows it. A busy worker gets only OPERATION_CANCEL. The socket's end cancels too, and sends it
 * away. */
struct worker_command {
    struct request_message message;
    char id[RANDOM_ID_LENGTH + 1]; /* of the run, or of the session to create */
    struct remote_caller caller;
    struct error refusal; /* if set, the worker only records and reports it */
    /* To an idle session, in place of a call: the head is the policy's path, and the one descriptor holds its text. */
    bool is_new_policy;
};

/* Only a request with a key has the descriptors from ORDER_FD_KEPT_RESULT on, which are for kept_result_begin. */
enum {
    COMMAND_FD_REPLY,
    COMMAND_FD_BODY,
    COMMAND_FD_KEPT_RESULT,
    COMMAND_FD_COUNT = COMMAND_FD_KEPT_RESULT + KEPT_FD_COUNT
};

enum report_event {
    REPORT_WAITING, /* a pool's member is ready */
    REPORT_DONE,    /* with an order */
    REPORT_LEAVING, /* of its own accord */
};

struct worker_report {
    enum report_event event;
    struct pool_key pool_key;
    enum status status;
    enum http_status http_status;
    bool ran, warm, session_lives;
    uint64_t memory_held;
    uint64_t unread_bytes; /* of a reply that is still being sent; a socket to its sender comes with the report */
    char runtime_class[SESSION_NAME_MAX + 1];
    struct digest runtime; /* of a session's class, from runtime_digest */
    struct error note;     /* why it leaves, or a warning */
};
