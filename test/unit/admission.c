/* Admission's state machine, with a fake clock, a fake disk, and workers that end when the test says so. */
#include "server/monitor/admission.h"

#include "runtime/base/clock.h"
#include "test/unit/support.h"

SUITE(admission);

#define MIB (UINT64_C(1) << 20)

struct fake_request {
    struct admission_entry entry;
    char name;
    struct error refusal;
};

static int64_t now;
static uint64_t disk_free_mib = 1 << 20;
static struct server_settings settings = {.concurrency = 1,
                                          .queue = 100,
                                          .queue_timeout_ms = 1000,
                                          .memory_bytes = 1000 * MIB,
                                          .memory_with_pools_bytes = UINT64_MAX};
static struct admission_share alice, bob, carol;
static struct fake_request requests[128];
/* The names of those that have started, in order, and of those whose workers cannot be started. */
static char started[512];
static const char *unstartable = "";
static struct admission admission;

static int64_t fake_now(void)
{
    return now;
}

static bool fake_disk(struct statvfs *disk)
{
    *disk = (struct statvfs){.f_frsize = MIB, .f_blocks = 1 << 20, .f_bavail = disk_free_mib};
    return true;
}

static void fake_start(struct admission_entry *entry)
{
    char name = OWNER_OF(entry, struct fake_request, entry)->name;
    if (strchr(unstartable, name))
        admission_remove(&admission, entry);
    else
        started[strlen(started)] = name;
}

static void fake_refuse(struct admission_entry *entry, const struct error *why)
{
    cr_assert(entry->state == ENTRY_OUTSIDE);
    OWNER_OF(entry, struct fake_request, entry)->refusal = *why;
}

/* The one session that may be paused, or NULL. */
static struct admission_session *idle_session;

static bool fake_make_room(uint64_t bytes, const struct admission_session *spared, const struct admission_share *owner)
{
    if (!idle_session || idle_session == spared || (owner && idle_session->share != owner) ||
        idle_session->memory_held < bytes)
        return false;
    admission_set_memory_held(&admission, idle_session, 0);
    return true;
}

static struct admission admission = {
    .hooks = &(const struct admission_hooks){fake_now, fake_disk, fake_start, fake_refuse, fake_make_room},
    .settings = &settings};

static struct fake_request *named(char name)
{
    return &requests[(int)name];
}

/* Returns whether it waits. */
static bool submit(char name, struct admission_entry entry)
{
    *named(name) = (struct fake_request){.entry = entry, .name = name};
    named(name)->entry.arrived = now++;
    return admission_submit(&admission, &named(name)->entry);
}

#define REQUEST(name, caller, ...) submit((name), (struct admission_entry){.share = &(caller), __VA_ARGS__})
#define JOB(name, caller, ...) REQUEST(name, caller, .needs_slot = true, .needs_memory = true, __VA_ARGS__)

/* Its worker reports, or its client leaves. */
static void end(char name)
{
    admission_remove(&admission, &named(name)->entry);
    admission_tick(&admission);
}

static void run_all_in_turn(void)
{
    while (admission.running)
        end(OWNER_OF(admission.running, struct fake_request, entry)->name);
}

static void expect_refusal(char name, enum error_code code, const char *part)
{
    cr_assert(named(name)->refusal.code == code, "%c was not refused", name);
    expect_contains(named(name)->refusal.message, part);
}

static void expect_nothing_held(void)
{
    struct load load = admission_load(&admission);
    cr_assert(!load.running && !load.refusing && !load.waiting && !load.memory && !load.result_bytes);
    for (const struct admission_share *const *share =
             (const struct admission_share *const[]){&alice, &bob, &carol, NULL};
         *share; share++)
        cr_assert(!(*share)->running && !(*share)->waiting && !(*share)->waiting_bytes && !(*share)->slots &&
                  !(*share)->memory && !(*share)->sandboxes);
}

Test(admission, callers_take_turns_and_each_keeps_its_own_order)
{
    for (const char *name = "abcd"; *name; name++)
        JOB(*name, alice);
    JOB('m', bob);
    JOB('n', bob);
    JOB('x', carol);
    expect_text(started, "a");
    run_all_in_turn();
    expect_text(started, "amxbncd");
    expect_nothing_held();
}

Test(admission, the_caller_with_the_fewest_running_is_next_even_if_its_turn_was_last)
{
    settings.concurrency = 3;
    JOB('a', alice);
    JOB('b', alice);
    JOB('m', bob);
    cr_assert(JOB('c', alice) && JOB('n', bob));
    end('m');
    expect_text(started, "abmn");
}

Test(admission, a_full_queue_refuses_only_its_own_caller)
{
    settings.queue = 2;
    JOB('a', alice);
    cr_assert(JOB('b', alice) && JOB('c', alice) && !JOB('d', alice));
    expect_refusal('d', ERROR_BUSY, "your queue");
    cr_assert(JOB('m', bob));
    end('b');
    cr_assert(JOB('e', alice));
    run_all_in_turn();
    expect_text(started, "amce");
    expect_nothing_held();
}

Test(admission, the_queues_limits_apply_only_to_what_has_to_wait)
{
    settings.queue = 0;
    JOB('a', alice, .body_bytes = WAITING_BYTES_PER_CALLER + 1);
    cr_assert(!JOB('b', alice));
    expect_refusal('b', ERROR_BUSY, "your queue");
    settings.queue = 10;
    cr_assert(JOB('c', alice, .body_bytes = WAITING_BYTES_PER_CALLER) && !JOB('d', alice, .body_bytes = 1));
    expect_refusal('d', ERROR_BUSY, "your queue");
    expect_text(started, "a");
}

Test(admission, a_wait_ends_at_its_deadline_and_a_running_job_has_none)
{
    cr_assert(admission_tick(&admission) == NEVER);
    JOB('a', alice);
    now = 100 * MILLISECOND;
    JOB('b', alice);
    now = 300 * MILLISECOND;
    JOB('m', bob);
    now = 1100 * MILLISECOND - 1;
    cr_assert(admission_tick(&admission) == 1100 * MILLISECOND && named('b')->refusal.code == ERROR_NONE);
    now++;
    cr_assert(admission_tick(&admission) == 1300 * MILLISECOND);
    expect_refusal('b', ERROR_BUSY, "queue_timeout");
    now = 60 * SECOND;
    cr_assert(admission_tick(&admission) == NEVER && named('a')->entry.state == ENTRY_RUNNING);
    expect_refusal('m', ERROR_BUSY, "queue_timeout");
}

Test(admission, one_that_is_submitted_again_keeps_its_place_and_its_deadline)
{
    JOB('a', alice);
    JOB('b', alice);
    now = 500 * MILLISECOND;
    JOB('c', alice);
    admission_remove(&admission, &named('b')->entry);
    cr_assert(admission_submit(&admission, &named('b')->entry));
    cr_assert(admission_tick(&admission) == named('b')->entry.arrived + SECOND);
    run_all_in_turn();
    expect_text(started, "abc");
}

Test(admission, a_large_job_whose_turn_it_is_holds_back_small_ones)
{
    settings.concurrency = 10;
    JOB('a', alice, .memory = 600 * MIB);
    cr_assert(JOB('m', bob, .memory = 401 * MIB) && JOB('b', alice, .memory = MIB));
    cr_assert(admission_load(&admission).memory == 600 * MIB);
    end('a');
    expect_text(started, "amb");
}

static void open_session(struct admission_session *session, uint64_t limit_mib, uint64_t held_mib)
{
    *session = (struct admission_session){.share = &alice, .memory_limit = limit_mib * MIB, .is_open = true};
    admission_set_memory_held(&admission, session, held_mib * MIB);
}

Test(admission, a_session_counts_what_it_holds_when_idle_and_its_limit_when_busy)
{
    struct admission_session session;
    open_session(&session, 500, 100);
    cr_assert(admission_load(&admission).memory == 100 * MIB);
    JOB('a', alice, .session = &session);
    cr_assert(admission_load(&admission).memory == 500 * MIB);
    end('a');
    REQUEST('g', alice, .session = &session);
    cr_assert(admission_load(&admission).memory == 100 * MIB);
    expect_text(started, "ag");
}

Test(admission, a_job_that_cannot_fit_beside_the_sessions_is_passed_until_they_end)
{
    struct admission_session session;
    settings.concurrency = 10;
    open_session(&session, 500, 400);
    cr_assert(JOB('m', bob, .memory = 700 * MIB));
    JOB('x', carol, .memory = 100 * MIB);
    expect_text(started, "x");
    admission_end_session(&admission, &session, &(struct error){ERROR_SESSION_ENDED, "ended"});
    admission_tick(&admission);
    expect_text(started, "xm");
}

Test(admission, pools_count_against_a_cgroups_limit_but_never_hold_up_the_only_job)
{
    settings.concurrency = 10;
    settings.memory_with_pools_bytes = 1000 * MIB;
    admission.held_by_pools = 900 * MIB;
    cr_assert(!JOB('a', alice, .memory = 200 * MIB) && JOB('b', alice, .memory = 200 * MIB));
    admission.held_by_pools = 600 * MIB;
    admission_tick(&admission);
    expect_text(started, "ab");
}

Test(admission, a_session_takes_its_creation_first)
{
    struct admission_session session = {.share = &alice, .memory_limit = MIB};
    settings.concurrency = 10;
    cr_assert(JOB('a', alice, .session = &session));
    JOB('c', alice, .session = &session, .creates_session = true);
    cr_assert(JOB('d', alice, .session = &session, .creates_session = true));
    JOB('x', alice);
    expect_text(started, "cx");
    end('d');
    session.is_open = true;
    end('c');
    expect_text(started, "cxa");
}

Test(admission, a_session_runs_so_many_of_each_class_and_counts_once)
{
    static struct fake_request flood[SESSION_JOBS_MAX + SESSION_BRIEF_MAX + SESSION_LONG_LIVED_MAX];
    struct admission_session session;
    settings.concurrency = 1000;
    open_session(&session, 500, 100);
    for (size_t i = 0; i < COUNT_OF(flood); i++) {
        flood[i] =
            (struct fake_request){.name = '.', .entry = {.share = &alice, .session = &session, .needs_memory = true}};
        flood[i].entry.is_long_lived = i < SESSION_LONG_LIVED_MAX;
        flood[i].entry.needs_slot = i >= SESSION_LONG_LIVED_MAX + SESSION_BRIEF_MAX;
        cr_assert(!admission_submit(&admission, &flood[i].entry) && flood[i].entry.state == ENTRY_RUNNING);
    }
    struct load load = admission_load(&admission);
    cr_assert(load.memory == 500 * MIB && load.running == SESSION_JOBS_MAX);
    cr_assert(alice.running == SESSION_JOBS_MAX + SESSION_BRIEF_MAX);
    cr_assert(JOB('j', alice, .session = &session) && REQUEST('b', alice, .session = &session));
    cr_assert(!REQUEST('l', alice, .session = &session, .is_long_lived = true));
    expect_refusal('l', ERROR_BUSY, "open streams");
    memset(started, 0, sizeof(started));
    for (size_t i = 0; i < COUNT_OF(flood); i++)
        admission_remove(&admission, &flood[i].entry);
    cr_assert(admission_load(&admission).memory == 100 * MIB);
    admission_tick(&admission);
    expect_text(started, "bj");
}

Test(admission, a_sessions_end_refuses_what_waits_for_it_and_what_runs_keeps_its_slot)
{
    struct admission_session session;
    open_session(&session, 500, 100);
    JOB('a', alice, .session = &session);
    JOB('b', alice, .session = &session);
    JOB('m', bob);
    REQUEST('g', alice, .session = &session, .is_blocked = true);
    admission_end_session(&admission, &session, &(struct error){ERROR_SESSION_ENDED, "it ended"});
    expect_refusal('b', ERROR_SESSION_ENDED, "it ended");
    expect_refusal('g', ERROR_SESSION_ENDED, "it ended");
    admission_tick(&admission);
    cr_assert(named('a')->entry.session == NULL && named('m')->entry.state == ENTRY_WAITING);
    run_all_in_turn();
    expect_text(started, "am");
    expect_nothing_held();
}

Test(admission, transfers_and_a_few_refusals_do_not_wait_for_a_slot)
{
    struct admission_session session;
    open_session(&session, 500, 0);
    JOB('a', alice);
    cr_assert(!REQUEST('p', alice, .session = &session, .needs_memory = true));
    for (int i = 0; i < REFUSALS_AT_ONCE; i++)
        JOB((char)('0' + i), bob, .is_refusal = true, .memory = 5000 * MIB);
    cr_assert(JOB('r', bob, .is_refusal = true));
    end('0');
    expect_text(started, "ap01234567r");
    cr_assert(admission_load(&admission).running == 1);
}

Test(admission, cancelling_a_job_frees_what_it_held_and_what_it_held_back)
{
    settings.concurrency = 10;
    JOB('a', alice, .memory = 600 * MIB);
    JOB('m', bob, .memory = 600 * MIB, .body_bytes = MIB);
    JOB('b', alice, .memory = 100 * MIB);
    end('m');
    expect_text(started, "ab");
    end('m');
    run_all_in_turn();
    expect_text(started, "ab");
    expect_nothing_held();
}

Test(admission, a_blocked_request_or_a_worker_that_fails_to_start_holds_nobody_up)
{
    unstartable = "f";
    JOB('a', alice);
    JOB('k', alice, .is_blocked = true);
    JOB('f', alice);
    JOB('b', alice);
    end('a');
    expect_text(started, "ab");
    named('k')->entry.is_blocked = false;
    run_all_in_turn();
    expect_text(started, "abk");
    expect_nothing_held();
}

Test(admission, results_that_may_not_fit_on_the_disk_together_take_turns)
{
    settings.concurrency = 10;
    disk_free_mib = 1000;
    cr_assert(!JOB('a', alice, .result_bytes = 2000 * MIB) && JOB('b', alice, .result_bytes = 500 * MIB));
    JOB('m', bob);
    end('a');
    /* 64 MiB stay free. */
    cr_assert(JOB('c', alice, .result_bytes = 437 * MIB) && !JOB('d', alice, .result_bytes = 436 * MIB));
    expect_text(started, "ambd");
}

Test(admission, a_caller_with_a_quota_leaves_disk_for_the_results_of_others)
{
    settings.concurrency = alice.slots_max = 10;
    disk_free_mib = 1064;
    cr_assert(!JOB('a', alice, .result_bytes = 250 * MIB) && !JOB('b', alice, .result_bytes = 250 * MIB));
    cr_assert(JOB('c', alice, .result_bytes = 250 * MIB) && !JOB('m', bob, .result_bytes = 500 * MIB));
    run_all_in_turn();
    expect_text(started, "abmc");
    cr_assert(alice.result_bytes == 0);
}

Test(admission, unread_results_hold_up_only_their_own_caller)
{
    const struct admission_share too_much[] = {
        {.unread_replies = UNREAD_REPLIES_PER_CALLER},
        {.unread_replies = 1, .unread_bytes = UNREAD_BYTES_PER_CALLER},
        {.unread_replies = 1, .unread_bytes = 101 * MIB},
    };
    for (size_t i = 0; i < COUNT_OF(too_much); i++) {
        disk_free_mib = i == 2 ? 100 : 1 << 20;
        alice = too_much[i];
        cr_assert(JOB('a', alice) && !JOB('m', bob));
        end('m');
        cr_assert(named('a')->entry.state == ENTRY_WAITING);
        alice.unread_replies--;
        alice.unread_bytes = 0;
        admission_tick(&admission);
        run_all_in_turn();
    }
    expect_text(started, "mamama");
}

Test(admission, no_sequence_of_arrivals_and_ends_passes_a_limit_or_strands_a_job)
{
    struct admission_share *callers[] = {&alice, &bob, &carol};
    struct admission_session sessions[2];
    settings.concurrency = 3;
    settings.queue = 4;
    open_session(&sessions[0], 300, 50);
    open_session(&sessions[1], 400, 100);
    for (int step = 0; step < 20000; step++) {
        char name = (char)('A' + random_below(26));
        memset(started, 0, sizeof(started));
        if (named(name)->entry.state != ENTRY_OUTSIDE)
            end(name);
        else
            JOB(name, *callers[random_below(3)], .memory = random_below(800) * MIB,
                .session = random_below(3) ? NULL : &sessions[random_below(2)]);
        struct load load = admission_load(&admission);
        cr_assert(load.running <= 3 && load.memory <= settings.memory_bytes && load.waiting <= 12);
        cr_assert(load.running || !load.waiting);
        cr_assert(alice.running + bob.running + carol.running == load.running);
    }
}

Test(admission, an_idle_session_is_paused_at_once_only_for_a_job_that_can_never_fit_beside_it)
{
    struct admission_session session = {.share = &alice, .memory_limit = 500 * MIB, .is_open = true};
    settings.concurrency = 4;
    settings.queue_timeout_ms = 60000;
    idle_session = &session;
    admission_set_memory_held(&admission, &session, 400 * MIB);
    JOB('a', alice, .memory = 500 * MIB);
    cr_assert(JOB('b', bob, .memory = 500 * MIB));
    cr_assert(admission_tick(&admission) == named('b')->entry.arrived + SECOND);
    end('a');
    cr_assert(session.memory_held == 400 * MIB);

    cr_assert(JOB('c', bob, .memory = 500 * MIB));
    now += SECOND;
    admission_tick(&admission);
    cr_assert(session.memory_held == 0);
    run_all_in_turn();

    admission_set_memory_held(&admission, &session, 400 * MIB);
    cr_assert(JOB('d', alice, .memory = 700 * MIB));
    admission_tick(&admission);
    expect_text(started, "abcd");
}

Test(admission, no_session_is_paused_for_a_job_that_would_still_have_to_wait)
{
    struct admission_session session = {.share = &alice, .memory_limit = 500 * MIB, .is_open = true};
    settings.queue_timeout_ms = 60000;
    idle_session = &session;
    admission_set_memory_held(&admission, &session, 100 * MIB);
    JOB('a', alice, .memory = 800 * MIB);
    cr_assert(JOB('b', bob, .memory = 150 * MIB));
    now += 2 * SECOND;
    admission_tick(&admission);
    end('b');
    settings.concurrency = 2;
    cr_assert(JOB('c', bob, .memory = 500 * MIB));
    now += 2 * SECOND;
    admission_tick(&admission);
    cr_assert(session.memory_held == 100 * MIB);
    expect_text(started, "a");
}

Test(admission, a_large_job_at_its_quota_holds_back_only_its_own_caller)
{
    settings.concurrency = 10;
    alice.memory_max = 500 * MIB;
    JOB('a', alice, .memory = 300 * MIB);
    cr_assert(JOB('b', alice, .memory = 400 * MIB) && JOB('c', alice, .memory = 50 * MIB));
    cr_assert(!JOB('m', bob, .memory = 400 * MIB));
    now += 2 * SECOND;
    JOB('d', alice, .memory = 400 * MIB);
    JOB('e', alice, .memory = 900 * MIB);
    admission_tick(&admission);
    expect_refusal('b', ERROR_BUSY, "quota.memory");
    run_all_in_turn();
    expect_text(started, "amde");
    expect_nothing_held();
}

Test(admission, no_sequence_of_arrivals_and_ends_passes_a_quota_or_strands_a_job)
{
    struct admission_session session;
    settings.concurrency = 4;
    alice = (struct admission_share){.slots_max = 2, .memory_max = 500 * MIB};
    open_session(&session, 300, 50);
    for (int step = 0; step < 20000; step++) {
        char name = (char)('A' + random_below(12));
        memset(started, 0, sizeof(started));
        if (named(name)->entry.state != ENTRY_OUTSIDE)
            end(name);
        else if (random_below(3))
            JOB(name, alice, .memory = (1 + random_below(450)) * MIB, .session = random_below(3) ? NULL : &session);
        else
            JOB(name, bob, .memory = (1 + random_below(300)) * MIB);
        struct load load = admission_load(&admission);
        cr_assert(alice.slots <= 2 && alice.memory <= 500 * MIB && alice.sandboxes <= alice.slots);
        cr_assert(alice.memory + bob.memory == load.memory && alice.slots + bob.slots == load.running);
        cr_assert(load.running || !load.waiting);
    }
}
