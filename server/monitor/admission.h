/*
 * When a request may start. There are caps on how many jobs run, on the sum of their memory limits, and on the disk
 * space that their results may need. Each caller has quotas of the first two and a bounded share of the queue, and the
 * next turn goes to the caller with the fewest running. It makes no system call: the clock, the disk and the workers
 * are behind its hooks.
 */
#pragma once

#include <sys/statvfs.h>

#include "runtime/base/clock.h"
#include "runtime/policy/server_settings.h"

enum { REFUSALS_AT_ONCE = 8, UNREAD_REPLIES_PER_CALLER = 128 };
#define UNREAD_BYTES_PER_CALLER (UINT64_C(4) << 30)
#define WAITING_BYTES_PER_CALLER (UINT64_C(768) << 20)

/* What one caller is using. A zeroed one is new. */
struct admission_share {
    size_t running, waiting; /* the first leaves out those that are long-lived */
    uint64_t waiting_bytes, last_turn;
    /* Results that hold files until their clients have read them. With too many, the caller's next job waits. */
    size_t unread_replies;
    uint64_t unread_bytes;

    uint64_t slots_max, memory_max;    /* its quotas; 0 for none */
    size_t slots, sandboxes;           /* the second are those in which something runs */
    uint64_t memory, held_by_sessions; /* the first includes the second */
    uint64_t result_bytes;             /* of its running entries */
    bool is_held_back;                 /* only while the queue is being searched */
};

/* A session runs so many requests of each class at once, so that a flood of one class holds up no other. */
enum request_class {
    CLASS_JOB,        /* more wait */
    CLASS_BRIEF,      /* such as a transfer; more wait */
    CLASS_LONG_LIVED, /* more are refused, since they might wait for ever */
    CLASS_COUNT,
};
enum { SESSION_JOBS_MAX = 32, SESSION_BRIEF_MAX = 64, SESSION_LONG_LIVED_MAX = 256 };

/* Set the first three members, and zero the rest. */
struct admission_session {
    struct admission_share *share;
    uint64_t memory_limit; /* what it counts as while a request that needs memory runs in it */
    bool is_open;          /* its sandbox has started */
    uint64_t memory_held;  /* what it counts as otherwise; see admission_set_memory_held */
    uint64_t memory_added; /* the difference while that applies, or 0 */
    size_t running[CLASS_COUNT], running_with_memory;
    bool is_at_work;
};

enum entry_state { ENTRY_OUTSIDE, ENTRY_WAITING, ENTRY_RUNNING };

/* A request as admission sees it. While it waits, all but `share`, `session` and `body_bytes` may be changed. */
struct admission_entry {
    struct admission_entry *next;
    enum entry_state state;
    int64_t arrived;
    struct admission_share *share;
    struct admission_session *session; /* NULL outside one, and once it has ended */
    struct admission_entry *batch;     /* for which this asks for a slot; it outlives this entry */
    size_t slots;                      /* that run for this batch */
    bool needs_slot, needs_memory, creates_session, is_long_lived, returns_result;
    bool is_refusal;       /* it needs a worker only to be audited, so it does not wait behind jobs */
    bool is_chore;         /* it needs a worker only for a moment; with the refusals, there are few at once */
    bool is_blocked;       /* it keeps its place, but cannot start */
    uint64_t memory;       /* outside a session */
    uint64_t own_memory;   /* what it has added to its share, apart from its session */
    uint64_t body_bytes;   /* what it holds on the disk while it waits */
    uint64_t result_bytes; /* the most that its result can take on the disk */
};

/* `start` and `refuse` may free the entry, and may call any function below but admission_submit and admission_tick. */
struct admission_hooks {
    int64_t (*now)(void);
    /* False if the size of the state directory's disk is not known. */
    bool (*measure_disk)(struct statvfs *disk);
    /* The entry counts as running until admission_remove. */
    void (*start)(struct admission_entry *entry);
    /* The entry has been removed. */
    void (*refuse)(struct admission_entry *entry, const struct error *why);
    /* Frees that much of what idle sessions other than `spared` hold, or else frees none and returns false. It takes
     * only those of `owner`, unless that is NULL. */
    bool (*make_room)(uint64_t bytes, const struct admission_session *spared, const struct admission_share *owner);
};

/* Set the first two members, and zero the rest. */
struct admission {
    const struct admission_hooks *hooks;
    const struct server_settings *settings;
    struct admission_entry *waiting; /* oldest first */
    struct admission_entry *running;
    uint64_t held_by_sessions, held_by_pools; /* memory; the pools keep the second up to date */
    uint64_t added_by_sessions;
    uint64_t turns;
};

/* Starts it, refuses it, or leaves it in the queue, and returns true only in the last case. */
bool admission_submit(struct admission *admission, struct admission_entry *entry);
/* For one that has ended or is withdrawn, in any state. What can start in its place does so at the next tick. */
void admission_remove(struct admission *admission, struct admission_entry *entry);
/* Refuses what has waited too long, starts what may start, makes room for what may not, and returns the next deadline.
 */
int64_t admission_tick(struct admission *admission);

/* After a tick: the first of those that might start if that running entry ended, or NULL. */
const struct admission_entry *admission_next_in_turn(const struct admission *admission,
                                                     const struct admission_entry *running);
/* What holds up a waiting entry, by its name in the policy where it has one. */
const char *admission_waits_for(const struct admission *admission, const struct admission_entry *entry);
/* By the batch for which the entry asks, if any. */
size_t admission_slots_held(const struct admission_entry *entry);

/* For a session with processes of its own, give its limit. */
void admission_set_memory_held(struct admission *admission, struct admission_session *session, uint64_t bytes);
void admission_refuse_waiting(struct admission *admission, const struct admission_session *session,
                              const struct error *why);
/* Refuses the entries that wait for it. Those that run in it no longer have a session. */
void admission_end_session(struct admission *admission, struct admission_session *session, const struct error *why);

struct load {
    size_t running, refusing, waiting; /* the first is of those that have a slot */
    uint64_t memory, result_bytes;
};
struct load admission_load(const struct admission *admission);
