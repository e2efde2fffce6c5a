/* The monitor's state, and the parts that work on it. Each part has a file of its name. */
#pragma once

#include <sys/types.h>

#include "engine/engine.h"
#include "runtime/base/clock.h"
#include "server/monitor/serve.h"
#include "server/planning/session_spec.h"
#include "server/protocol/events.h"
#include "server/worker/control.h"

#define NEVER INT64_MAX
#define OWNER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
/* Takes an item out of a singly linked list. */
#define LIST_REMOVE(packed_head, item) \
    do { \
        __typeof__(item) *link = &(packed_head); \
        while (*link != (item)) \
            link = &(*link)->next; \
        *link = (item)->next; \
    } while (0)

struct monitor;

/* A descriptor in the event loop. Events are taken one at a time, so a handler may free any watch. */
struct watch {
    int fd;
    void (*handle)(struct monitor *monitor, struct watch *watch);
};

struct front {
    struct front *next;
    struct watch channel;
    int64_t uid; /* of its clients; -1 for TCP */
    unsigned slot;
    uint64_t connections_given;
};

/* What one caller is using. It outlasts a reload. */
struct account {
    struct account *next;
    char name[CALLER_NAME_MAX + 1];
    size_t running, waiting, sessions, unsettled_keys;
    size_t unread_replies;
    uint64_t waiting_bytes, unread_bytes, last_turn;
    struct kept_usage *kept; /* NULL until it has used a key */
    int kept_fd;
};

/* A call that needs a worker. */
struct queued_request {
    struct queued_request *next;
    struct worker_command command;
    struct digest token; /* of the caller's token, or empty; the token in the call has been erased */
    struct buffer packed_head;
    struct watch reply; /* watched while the task waits, for the client's leaving */
    int body;
    uint64_t body_bytes;
    struct account *account;
    const struct caller *caller; /* only until its handler returns */
    struct session *session;
    struct kept_key *key;
    struct digest awaited_key;       /* set while it stays in the queue because another process has its key locked */
    char role[SESSION_NAME_MAX + 1]; /* empty unless the policy has it */
    struct pool_key pool_key;
    struct limits limits;
    uint64_t memory;
    uint64_t result_bytes; /* the most that its result can take in the state directory */
    int64_t arrived;
};

enum worker_phase { WORKER_STARTING, WORKER_WAITING, WORKER_BUSY, WORKER_LEAVING };

struct worker {
    struct worker *next;
    struct watch control;
    enum worker_phase state;
    struct pool *pool; /* until it is taken or retired */
    uint64_t memory_in_pool;
    struct pool_key pool_key;
    struct session *session;
    struct queued_request *request;
    bool may_pass_request_on; /* it came from a pool, and the task has not been cancelled */
    bool missed_command;      /* it died with an order unread */
};

struct pool {
    const struct role *role;
    size_t starting, waiting;
    unsigned failures;
    int64_t retry_at, last_taken;
    bool has_filled;
    struct error problem;
};

struct session {
    struct session *next;
    char id[RANDOM_ID_LENGTH + 1], name[SESSION_NAME_MAX + 1], role[SESSION_NAME_MAX + 1];
    struct account *account;
    struct worker *worker;     /* NULL until its creation is admitted, and once it has ended */
    struct buffer description; /* JSON, as replies give it */
    struct digest request;     /* of the head that asked for it */
    struct session_spec spec;
    bool has_old_policy; /* its worker does */
    struct limits limits;
    uint64_t memory, memory_held;
    bool is_open;
    struct error ending;
    int64_t ended;
};

struct monitor {
    const struct serve_options *options;
    struct policy *policy;
    int policy_text; /* a memory file for the workers of sessions; -1 until a reload */
    struct engine engine;
    int epoll;
    struct watch signals, local_listener, tcp_listener;
    bool owns_socket_file;
    int64_t accept_again_at;
    int certificate, key, id_lock;
    uint32_t first_front_id;

    struct child *children;
    struct front *fronts;
    struct account *accounts;
    struct queued_request *queue; /* oldest first */
    struct worker *workers;
    struct session *sessions; /* newest first */
    struct unread_reply *unread;
    struct pool *pools;
    size_t pool_count;
    struct key_store *keys;
    struct metrics *metrics;

    uint64_t turns;
    int64_t refill_after;
    int64_t drain_deadline; /* 0 until it drains */
};

/* monitor.c */
void watch_add(struct monitor *monitor, struct watch *watch, uint32_t events);
void watch_close(struct monitor *monitor, struct watch *watch);

/* capacity.c */
/* Gives the settings their defaults for this host, and keeps them within the limits of the server's cgroups. */
void capacity_fit(const struct monitor *monitor, struct server_settings *settings);
int capacity_check_disk(const struct monitor *monitor, struct error *err);

/* children.c */
pid_t children_fork(struct monitor *monitor);
void children_reap(struct monitor *monitor);
/* Waits a bounded time for them to end. */
void children_close(struct monitor *monitor);

/* listeners.c */
int listeners_open(struct monitor *monitor, struct error *err);
int64_t listeners_tick(struct monitor *monitor);
void listeners_close(struct monitor *monitor);

/* fronts.c */
int fronts_open(struct monitor *monitor, struct error *err);
/* Starts one if there is none. */
struct front *front_for(struct monitor *monitor, int64_t uid, struct error *err);
void fronts_close(struct monitor *monitor);

/* callers.c */
/* Fills in the caller's name. `*known` is NULL for root, who may use every role. */
int caller_identify(const struct policy *policy, struct queued_request *request, const struct caller **known,
                    struct error *err);
int caller_check_role(const struct caller *known, const char *role, struct error *err);
bool uid_is_known(const struct policy *policy, int64_t uid);
struct account *account_of(struct monitor *monitor, const char *name);

/* calls.c. It takes the task, whose call, head, descriptors and peer are set. */
void request_dispatch(struct monitor *monitor, struct queued_request *request);
/* Decides the task's role, pool key and memory under the policy in force, or its refusal. */
void queue_route(struct monitor *monitor, struct queued_request *request, struct digest *key);

/* admission.c */
void queue_submit(struct monitor *monitor, struct queued_request *request);
/* Starts what may start, refuses what has waited too long, and returns the next deadline. */
int64_t admission_tick(struct monitor *monitor);
/* Answers and frees a task that no worker has. */
void queue_refuse(struct monitor *monitor, struct queued_request *request, const struct error *err);
void queue_answer(struct monitor *monitor, struct queued_request *request, enum event_kind kind,
                  const struct buffer *payload);
void queue_confirm(struct monitor *monitor, struct queued_request *request);
/* Takes it out of the queue, so that it can be submitted again. */
void queue_withdraw(struct monitor *monitor, struct queued_request *request);
void queue_free(struct monitor *monitor, struct queued_request *request);
struct load {
    size_t running, refusing, waiting;
    uint64_t memory, held_by_sessions; /* the second is a part of the first */
    uint64_t held_by_pools;
    uint64_t result_bytes;
};
struct load admission_load(const struct monitor *monitor);

/* workers.c */
/* `pool` is NULL for one that is about to get a task. */
struct worker *worker_start(struct monitor *monitor, struct pool *pool, struct error *err);
void worker_give(struct monitor *monitor, struct worker *worker, struct queued_request *request);
/* To an idle worker that holds a session. It sets errno. */
int worker_send_policy(const struct monitor *monitor, struct worker *worker);
void worker_cancel(struct worker *worker);
/* Cancels what it is doing, and ends its sandbox. */
void worker_dismiss(struct worker *worker);

/* unread.c */
/* Takes the descriptor. */
void unread_add(struct monitor *monitor, struct account *account, int sender, uint64_t bytes);
bool unread_holds_up(const struct monitor *monitor, const struct account *account);

/* pools.c */
void pools_open(struct monitor *monitor);
void pools_close(struct monitor *monitor);
/* A waiting member that suits the task, or NULL. */
struct worker *pool_take(struct monitor *monitor, const struct queued_request *request);
void pool_take_report(struct worker *member, const struct worker_report *report);
int64_t pools_tick(struct monitor *monitor);
/* Fails while pools fill for the first time, unless those are broken and some other role can serve. */
int pools_check_ready(const struct monitor *monitor, struct error *err);

/* sessions.c */
void sessions_create(struct monitor *monitor, struct queued_request *request);
/* By id or name, among the account's own. It fails for one that has ended. */
struct session *session_find(struct monitor *monitor, const struct queued_request *request, struct error *err);
void session_end(struct monitor *monitor, struct session *session, const char *reason);
void sessions_delete(struct monitor *monitor, struct queued_request *request);
void sessions_list(struct monitor *monitor, struct queued_request *request);
/* After a reload and the queue's routing, ends those that have something which the new policy does not allow. */
void sessions_review(struct monitor *monitor);
/* If there has been a reload, reviews the session, and passes the policy on if its worker is idle. */
void session_catch_up(struct monitor *monitor, struct session *session);
void sessions_forget_old(struct monitor *monitor);

/* keys.c */
int keys_open(struct monitor *monitor, struct error *err);
void keys_close(struct monitor *monitor);
/* True if the task is to be submitted, to run or to wait for its key's lock. Otherwise the task has been taken. */
bool key_claim(struct monitor *monitor, struct queued_request *request, const struct digest *name);
/* For a task that has a key. They are borrowed. */
void key_descriptors(const struct monitor *monitor, const struct queued_request *request, int fds[KEPT_FD_COUNT]);
/* Answers the retries that wait, with `err` if no job has started. It does nothing for a task without a key. */
void key_settle(struct monitor *monitor, struct queued_request *request, const struct error *err);
/* The task that has this key, whether it waits or runs. */
struct queued_request *key_find_request(struct monitor *monitor, const struct account *account, const char *text,
                                        struct error *err);
int64_t keys_tick(struct monitor *monitor);

/* metrics.c */
void metrics_count_reply(struct monitor *monitor, unsigned label);
void metrics_count_run(struct monitor *monitor, const struct queued_request *request,
                       const struct worker_report *report);
void metrics_write(const struct monitor *monitor, struct buffer *out);

/* log.c. One JSON object a line on stderr. `pairs` are keys and values in turn. */
void log_event(const char *level, const char *event, const char *const *pairs);
void log_request(const struct queued_request *request, enum error_code failure, const struct worker_report *report,
                 const struct error *err);

/* private.c, and what it needs */
const char *private_socket_name(void);
int private_begin(struct monitor *monitor, struct error *err);
void begin_drain(struct monitor *monitor);
void log_only_problems(void);
