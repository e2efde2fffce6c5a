#include "server/monitor/admission.h"

#include <sys/param.h>

#include "runtime/base/clock.h"
#include "server/monitor/list.h"

/* Running jobs often end within this time, and then no session has to lose its variables. */
#define WAIT_BEFORE_PAUSING SECOND

static bool takes_slot(const struct admission_entry *entry)
{
    return entry->needs_slot && !entry->is_refusal;
}

static bool takes_memory(const struct admission_entry *entry)
{
    return entry->needs_memory && !entry->is_refusal;
}

static enum request_class class_of(const struct admission_entry *entry)
{
    if (entry->is_long_lived)
        return CLASS_LONG_LIVED;
    return takes_slot(entry) ? CLASS_JOB : CLASS_BRIEF;
}

static uint64_t room_to_grow(const struct admission_session *session)
{
    return session->memory_limit - MIN(session->memory_limit, session->memory_held);
}

/* What its start would add to the memory that is committed. A session counts once, however much runs in it. */
static uint64_t added_memory(const struct admission_entry *entry)
{
    if (!takes_memory(entry))
        return 0;
    return entry->session ? room_to_grow(entry->session) - entry->session->memory_added : entry->memory;
}

static void recount_session(struct admission *admission, struct admission_session *session)
{
    uint64_t added = session->running_with_memory ? room_to_grow(session) : 0;
    bool is_at_work = session->running_with_memory || (session->memory_held && !room_to_grow(session));
    admission->added_by_sessions += added - session->memory_added;
    session->share->memory += added - session->memory_added;
    session->share->sandboxes += (size_t)is_at_work - session->is_at_work;
    session->memory_added = added;
    session->is_at_work = is_at_work;
}

/* `change` is 1 or -1. */
static void count_running(struct admission *admission, struct admission_entry *entry, int change)
{
    struct admission_session *session = entry->session;
    if (change > 0)
        entry->own_memory = session ? 0 : added_memory(entry);
    entry->share->memory += (uint64_t)change * entry->own_memory;
    entry->share->sandboxes += (size_t)change * (entry->own_memory > 0);
    entry->share->result_bytes += (uint64_t)change * entry->result_bytes;
    entry->share->slots += (size_t)change * takes_slot(entry);
    if (!entry->is_long_lived)
        entry->share->running += (size_t)change;
    if (entry->batch)
        entry->batch->slots += (size_t)change;
    if (!session)
        return;
    session->running[class_of(entry)] += (size_t)change;
    if (takes_memory(entry))
        session->running_with_memory += (size_t)change;
    recount_session(admission, session);
}

struct load admission_load(const struct admission *admission)
{
    struct load load = {.memory = admission->held_by_sessions + admission->added_by_sessions};
    for (const struct admission_entry *entry = admission->running; entry; entry = entry->next) {
        load.running += takes_slot(entry);
        load.refusing += entry->is_refusal || entry->is_chore;
        load.memory += entry->session ? 0 : added_memory(entry);
        load.result_bytes += entry->result_bytes;
    }
    for (const struct admission_entry *entry = admission->waiting; entry; entry = entry->next)
        load.waiting++;
    return load;
}

void admission_remove(struct admission *admission, struct admission_entry *entry)
{
    if (entry->state == ENTRY_WAITING) {
        LIST_REMOVE(admission->waiting, entry);
        entry->share->waiting--;
        entry->share->waiting_bytes -= entry->body_bytes;
    } else if (entry->state == ENTRY_RUNNING) {
        LIST_REMOVE(admission->running, entry);
        count_running(admission, entry, -1);
    }
    entry->state = ENTRY_OUTSIDE;
}

static void refuse(struct admission *admission, struct admission_entry *entry, const struct error *why)
{
    admission_remove(admission, entry);
    admission->hooks->refuse(entry, why);
}

static void start(struct admission *admission, struct admission_entry *entry)
{
    admission_remove(admission, entry);
    entry->state = ENTRY_RUNNING;
    entry->next = admission->running;
    admission->running = entry;
    count_running(admission, entry, 1);
    if (takes_slot(entry))
        entry->share->last_turn = ++admission->turns;
    admission->hooks->start(entry);
}

static bool session_is_full(const struct admission_entry *entry)
{
    static const size_t most[CLASS_COUNT] = {
        [CLASS_JOB] = SESSION_JOBS_MAX, [CLASS_BRIEF] = SESSION_BRIEF_MAX, [CLASS_LONG_LIVED] = SESSION_LONG_LIVED_MAX};
    return entry->session && entry->session->running[class_of(entry)] >= most[class_of(entry)];
}

/* Until a session is open it takes only its creation, and only one request for that at a time. */
static bool waits_for_session(const struct admission_entry *entry)
{
    const struct admission_session *session = entry->session;
    if (!session || session->is_open)
        return session_is_full(entry);
    return !entry->creates_session || session->running[CLASS_JOB] || session->running[CLASS_BRIEF];
}

static uint64_t free_bytes(const struct statvfs *disk)
{
    return disk->f_bavail * disk->f_frsize;
}

static bool has_too_much_unread(const struct admission *admission, const struct admission_share *share)
{
    struct statvfs disk;
    if (share->unread_replies >= UNREAD_REPLIES_PER_CALLER || share->unread_bytes >= UNREAD_BYTES_PER_CALLER)
        return true;
    /* A caller must leave as much of the disk free for the others as it holds itself. */
    return share->unread_replies && admission->hooks->measure_disk(&disk) && share->unread_bytes > free_bytes(&disk);
}

/*
 * The running jobs' largest possible results must fit together. Few results are that large, so one job may always try.
 * A caller with a quota leaves half of the room for the others'.
 */
static bool has_disk_room(const struct admission *admission, const struct load *load,
                          const struct admission_entry *entry)
{
    struct statvfs disk;
    if (!entry->result_bytes || !load->result_bytes || !admission->hooks->measure_disk(&disk))
        return true;
    uint64_t own = entry->share->slots_max ? entry->share->result_bytes : 0;
    if (own && 2 * (own + entry->result_bytes) + disk_reserve(&disk) > free_bytes(&disk))
        return false;
    return load->result_bytes + entry->result_bytes + disk_reserve(&disk) <= free_bytes(&disk);
}

/* Pools count only against a cgroup's limit. They do not shrink to make room, so they never hold up the only job. */
static bool has_memory_room(const struct admission *admission, const struct load *load, uint64_t more)
{
    const struct server_settings *settings = admission->settings;
    if (load->memory + more > settings->memory_bytes)
        return false;
    return load->running == 0 || load->memory + admission->held_by_pools + more <= settings->memory_with_pools_bytes;
}

static bool waits_for_other_than_memory(const struct admission *admission, const struct load *load,
                                        const struct admission_entry *entry)
{
    if (entry->is_blocked || waits_for_session(entry))
        return true;
    if ((takes_slot(entry) || entry->returns_result) && has_too_much_unread(admission, entry->share))
        return true;
    return takes_slot(entry) && !has_disk_room(admission, load, entry);
}

static bool cannot_fit_beside_sessions(const struct admission *admission, const struct admission_entry *entry)
{
    uint64_t more = added_memory(entry);
    return more && admission->held_by_sessions + more > admission->settings->memory_bytes;
}

static bool lacks_own_slot(const struct admission_entry *entry)
{
    return takes_slot(entry) && entry->share->slots_max && entry->share->slots >= entry->share->slots_max;
}

/* By how much it would pass its caller's quota, if the caller had `committed`. A session from before the quota may be
 * larger than that, and then runs alone. */
static uint64_t memory_over_quota(const struct admission_entry *entry, uint64_t committed)
{
    uint64_t more = added_memory(entry), most = entry->share->memory_max;
    uint64_t others = committed - (entry->session ? entry->session->memory_held : 0);
    return more && most && committed + more > most ? MIN(committed + more - most, others) : 0;
}

static bool is_over_quota(const struct admission_entry *entry)
{
    return lacks_own_slot(entry) || memory_over_quota(entry, entry->share->memory);
}

/* Whether it waits for something other than the end of running jobs. Other requests may then pass it. */
static bool is_passed_over(const struct admission *admission, const struct load *load,
                           const struct admission_entry *entry)
{
    return cannot_fit_beside_sessions(admission, entry) || memory_over_quota(entry, entry->share->held_by_sessions) ||
           waits_for_other_than_memory(admission, load, entry);
}

static bool fits_without_slot(const struct admission *admission, const struct load *load,
                              const struct admission_entry *entry)
{
    if (entry->is_refusal || entry->is_chore)
        return load->refusing < REFUSALS_AT_ONCE;
    uint64_t more = added_memory(entry);
    return more == 0 || has_memory_room(admission, load, more);
}

size_t admission_slots_held(const struct admission_entry *entry)
{
    return entry->batch ? entry->batch->slots : 0;
}

/* Among one caller's requests, a batch that has slots already comes last. */
static bool comes_before(const struct admission_entry *one, const struct admission_entry *other)
{
    if (one->share == other->share)
        return admission_slots_held(one) < admission_slots_held(other);
    if (one->share->running != other->share->running)
        return one->share->running < other->share->running;
    return one->share->last_turn < other->share->last_turn;
}

/*
 * A large job whose turn it is holds back smaller ones that would fit, or it might never start. If it is its caller's
 * quota that it waits for, it holds back only that caller's.
 */
static struct admission_entry *next_to_start(const struct admission *admission)
{
    struct load load = admission_load(admission);
    struct admission_entry *best = NULL;
    for (struct admission_entry *entry = admission->waiting; entry; entry = entry->next)
        entry->share->is_held_back = false;
    for (struct admission_entry *entry = admission->waiting; entry; entry = entry->next) {
        if (is_passed_over(admission, &load, entry) ||
            (entry->share->is_held_back && takes_slot(entry) && added_memory(entry)))
            continue;
        if (is_over_quota(entry)) {
            entry->share->is_held_back |= !admission_slots_held(entry);
            continue;
        }
        if (!takes_slot(entry) && fits_without_slot(admission, &load, entry))
            return entry;
        if (takes_slot(entry) && (!best || comes_before(entry, best)))
            best = entry;
    }
    if (!best || load.running >= admission->settings->concurrency)
        return NULL;
    return has_memory_room(admission, &load, added_memory(best)) ? best : NULL;
}

const struct admission_entry *admission_next_in_turn(const struct admission *admission,
                                                     const struct admission_entry *running)
{
    struct load load = admission_load(admission);
    const struct admission_entry *best = NULL;
    for (const struct admission_entry *entry = admission->waiting; entry; entry = entry->next)
        if ((takes_slot(entry) || takes_memory(entry)) && (!best || comes_before(entry, best)) &&
            (entry->share == running->share || !is_over_quota(entry)) && !is_passed_over(admission, &load, entry))
            best = entry;
    return best;
}

const char *admission_waits_for(const struct admission *admission, const struct admission_entry *entry)
{
    struct load load = admission_load(admission);
    if (entry->is_blocked)
        return "key";
    if (waits_for_session(entry))
        return "session";
    if (has_too_much_unread(admission, entry->share))
        return "unread results";
    if (lacks_own_slot(entry))
        return "quota.concurrency";
    if (is_over_quota(entry) || entry->share->is_held_back)
        return "quota.memory";
    if (entry->is_refusal || entry->is_chore)
        return "a worker";
    if (!has_disk_room(admission, &load, entry))
        return "disk space";
    return takes_slot(entry) && load.running >= admission->settings->concurrency ? "server.concurrency"
                                                                                 : "server.memory";
}

static void refuse_as_busy(struct admission *admission, struct admission_entry *entry, const char *what)
{
    struct error why;
    error_set(&why, ERROR_BUSY, "%s, waiting for %s; try again", what, admission_waits_for(admission, entry));
    refuse(admission, entry, &why);
}

static void start_what_may(struct admission *admission)
{
    while (admission->waiting) {
        struct admission_entry *entry = next_to_start(admission);
        if (!entry)
            return;
        start(admission, entry);
    }
}

bool admission_submit(struct admission *admission, struct admission_entry *entry)
{
    struct admission_share *share = entry->share;
    struct admission_entry **place = &admission->waiting;
    if (entry->is_long_lived && session_is_full(entry)) {
        struct error why;
        error_set(&why, ERROR_BUSY, "the session has the maximum of %d open streams; close one",
                  SESSION_LONG_LIVED_MAX);
        refuse(admission, entry, &why);
        return false;
    }
    while (*place && (*place)->arrived <= entry->arrived)
        place = &(*place)->next;
    entry->next = *place;
    *place = entry;
    entry->state = ENTRY_WAITING;
    share->waiting++;
    share->waiting_bytes += entry->body_bytes;
    start_what_may(admission);

    /* A hook may have freed the entry, so it is only looked for. */
    struct admission_entry *waiting = admission->waiting;
    while (waiting && waiting != entry)
        waiting = waiting->next;
    if (!waiting)
        return false;
    if (share->waiting <= admission->settings->queue && share->waiting_bytes <= WAITING_BYTES_PER_CALLER)
        return true;
    refuse_as_busy(admission, waiting, "your queue is full of requests (server.queue)");
    return false;
}

/* `needed` must be freed in any case. The rest of `wanted` is memory that running jobs may soon give back. */
static bool pause_for(struct admission *admission, const struct admission_entry *entry, uint64_t needed,
                      uint64_t wanted, const struct admission_share *owner, int64_t *wake)
{
    if (needed && admission->hooks->make_room(needed, entry->session, owner))
        return true;
    if (admission->hooks->now() >= entry->arrived + WAIT_BEFORE_PAUSING)
        return admission->hooks->make_room(wanted, entry->session, owner);
    *wake = MIN(*wake, entry->arrived + WAIT_BEFORE_PAUSING);
    return false;
}

/* Has idle sessions paused for the oldest request that lacks only memory. If it is too early for that, sets `*wake`. */
static bool make_room(struct admission *admission, int64_t *wake)
{
    const struct load load = admission_load(admission);
    const uint64_t most = admission->settings->memory_bytes;
    for (const struct admission_entry *entry = admission->waiting; entry; entry = entry->next) {
        const struct admission_share *share = entry->share;
        uint64_t more = added_memory(entry), over_quota = memory_over_quota(entry, share->memory);
        if (!more || (load.memory + more <= most && !over_quota) || lacks_own_slot(entry) ||
            waits_for_other_than_memory(admission, &load, entry) ||
            (takes_slot(entry) && load.running >= admission->settings->concurrency))
            continue;
        uint64_t needed = cannot_fit_beside_sessions(admission, entry) ? admission->held_by_sessions + more - most : 0;
        if (over_quota ? pause_for(admission, entry, memory_over_quota(entry, share->held_by_sessions), over_quota,
                                   share, wake)
                       : pause_for(admission, entry, needed, load.memory + more - most, NULL, wake))
            return true;
    }
    return false;
}

int64_t admission_tick(struct admission *admission)
{
    int64_t timeout = (int64_t)admission->settings->queue_timeout_ms * MILLISECOND;
    while (admission->waiting && admission->hooks->now() >= admission->waiting->arrived + timeout)
        refuse_as_busy(admission, admission->waiting, "the request spent all of server.queue_timeout");
    int64_t wake = NEVER;
    do
        start_what_may(admission);
    while (admission->waiting && make_room(admission, &wake));
    return admission->waiting ? MIN(wake, admission->waiting->arrived + timeout) : NEVER;
}

void admission_set_memory_held(struct admission *admission, struct admission_session *session, uint64_t bytes)
{
    admission->held_by_sessions += bytes - session->memory_held;
    session->share->held_by_sessions += bytes - session->memory_held;
    session->share->memory += bytes - session->memory_held;
    session->memory_held = bytes;
    recount_session(admission, session);
}

void admission_end_session(struct admission *admission, struct admission_session *session, const struct error *why)
{
    session->running_with_memory = 0;
    admission_set_memory_held(admission, session, 0);
    for (struct admission_entry *entry = admission->running; entry; entry = entry->next)
        if (entry->session == session)
            entry->session = NULL;
    admission_refuse_waiting(admission, session, why);
}

void admission_refuse_waiting(struct admission *admission, const struct admission_session *session,
                              const struct error *why)
{
    /* The hook may change the queue, so the search starts again after each. */
    for (struct admission_entry *entry = admission->waiting; entry;) {
        bool is_its_own = entry->session == session;
        if (is_its_own)
            refuse(admission, entry, why);
        entry = is_its_own ? admission->waiting : entry->next;
    }
}
