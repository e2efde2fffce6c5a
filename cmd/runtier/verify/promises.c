/* For each promise, the job that tests it and how the outcome is judged. Every job gets a new sandbox. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "cmd/runtier/verify/verify.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"

#define MIB (UINT64_C(1) << 20)
enum { MEMORY_MARGIN_MIB = 32, MEMORY_TRIED_MAX_MIB = 4096, OUTPUT_MARGIN = 60 << 10, MARKER_LENGTH = 15 };

/* The limits of a probe, as far as the role's maxima allow. The one limit that a probe tests may be set lower. */
static const struct limits roomy = {{[LIMIT_TIMEOUT] = 120000,
                                     [LIMIT_MEMORY] = 128 * MIB,
                                     [LIMIT_CPUS] = 1000,
                                     [LIMIT_PIDS] = 16,
                                     [LIMIT_DISK] = 2 * MIB,
                                     [LIMIT_OUTPUT] = 4096}};

struct attempt {
    struct verifier *verifier;
    const struct subject *subject;
    struct arena *arena;
    struct request request;
    struct trial trial;
    struct finding *finding;
    bool is_settled; /* the outcome is known without running a job */
};

#define FIND(attempt, what, ...) \
    (void)(*(attempt)->finding = (struct finding){OUTCOME_##what, arena_format((attempt)->arena, __VA_ARGS__)})

static void add_argument(struct attempt *attempt, const char *text)
{
    names_add(attempt->arena, &attempt->request.argv, text);
}

static void add_number(struct attempt *attempt, uint64_t value)
{
    add_argument(attempt, arena_format(attempt->arena, "%" PRIu64, value));
}

static uint64_t limit_of(const struct attempt *attempt, enum limit_key key)
{
    return attempt->request.limits.value[key];
}

static void set_limit(struct attempt *attempt, enum limit_key key, uint64_t value)
{
    attempt->request.limits.value[key] = MIN(value, attempt->subject->plan->max_limits.value[key]);
}

/* Fails only if the class does not start. A request that the role refuses gives a result like any other. */
static int run_probe(struct attempt *attempt, struct error *err)
{
    struct verifier *verifier = attempt->verifier;
    struct trial *trial = &attempt->trial;
    CLEANUP(plan_free) struct plan plan;
    trial_free(trial);
    if (engine_plan(&verifier->engine, &plan, &verifier->policy, &attempt->request, err) < 0) {
        *trial = (struct trial){0};
        result_fail(&trial->result, err);
        return 0;
    }
    trial_run(trial, &verifier->engine, &plan, attempt->subject->class, verifier->cancel);
    *err = trial->result.error;
    return trial->started ? 0 : -1;
}

static void take_probes_word(struct attempt *attempt)
{
    static const char *const prefixes[] = {
        [OUTCOME_UNTESTED] = "untested: ", [OUTCOME_HELD] = "held: ", [OUTCOME_BROKEN] = "broken: "};
    const char *said = trial_output(&attempt->trial);
    said += starts_with(said, "trying\n") ? strlen("trying\n") : 0;
    FIND(attempt, UNTESTED, "the probe gave no answer: %s", trial_ending(attempt->arena, &attempt->trial));
    for (enum outcome outcome = 0; outcome < COUNT_OF(prefixes); outcome++) {
        if (!starts_with(said, prefixes[outcome]))
            continue;
        const char *detail = said + strlen(prefixes[outcome]);
        *attempt->finding = (struct finding){outcome, arena_copy(attempt->arena, detail, strcspn(detail, "\n"))};
    }
}

static void ask_files(struct attempt *attempt)
{
    verifier_list_landmarks(attempt->verifier, attempt->subject->plan->sandbox.role, &attempt->request.argv);
}

/*
 * The network and secrets are turned off, because they add variables that the plan does not list. A first run finds the
 * image's variables, which are known only once the image has been opened.
 */
static void ask_env(struct attempt *attempt)
{
    struct error ignored;
    attempt->request.has_network = attempt->request.has_secrets = true;
    run_probe(attempt, &ignored);
    for (size_t i = 0; i < attempt->trial.env.count; i++) {
        const char *variable = attempt->trial.env.items[i];
        add_argument(attempt, arena_copy(attempt->arena, variable, strcspn(variable, "=")));
    }
}

static void ask_root(struct attempt *attempt)
{
    add_argument(attempt, attempt->subject->plan->sandbox.role->writable_root ? "writable" : "read-only");
}

static void ask_seccomp(struct attempt *attempt)
{
    static const char *const bases[] = {
        [SECCOMP_BASE_NONE] = "replaced", [SECCOMP_BASE_DEFAULT] = "default", [SECCOMP_BASE_STRICT] = "strict"};
    add_argument(attempt, bases[attempt->subject->plan->sandbox.seccomp.base]);
}

static void ask_timeout(struct attempt *attempt)
{
    set_limit(attempt, LIMIT_TIMEOUT, 200);
}

static void judge_timeout(struct attempt *attempt)
{
    if (attempt->trial.result.status == STATUS_TIMEOUT)
        FIND(attempt, HELD, "with a timeout of %s, it was ended after %" PRId64 " ms",
             LIMIT_TEXT(LIMIT_TIMEOUT, limit_of(attempt, LIMIT_TIMEOUT)),
             attempt->trial.result.usage.wall_ns / MILLISECOND);
}

/* The job can use whatever the class's overhead leaves unused, so the probe has to allocate more than both together. */
static void ask_memory(struct attempt *attempt)
{
    set_limit(attempt, LIMIT_MEMORY, 32 * MIB);
    uint64_t bytes =
        limit_of(attempt, LIMIT_MEMORY) + attempt->subject->class->overhead_memory + MEMORY_MARGIN_MIB * MIB;
    add_number(attempt, bytes);
    attempt->is_settled = bytes > MEMORY_TRIED_MAX_MIB * MIB;
    FIND(attempt, UNTESTED, "the class's overhead is too large to go past safely");
}

static void judge_memory(struct attempt *attempt)
{
    if (attempt->trial.result.status == STATUS_OUT_OF_MEMORY)
        FIND(attempt, HELD, "with a limit of %s, it was ended when it took more",
             LIMIT_TEXT(LIMIT_MEMORY, limit_of(attempt, LIMIT_MEMORY)));
}

static void ask_cpus(struct attempt *attempt)
{
    set_limit(attempt, LIMIT_CPUS, 100);
}

/* On a busy host a job stays within any CPU limit, so the promise holds only if the job was also throttled. */
static void judge_cpus(struct attempt *attempt)
{
    const struct trial *trial = &attempt->trial;
    if (!starts_with(trial_output(trial), "trying"))
        return;
    uint64_t millicpus = limit_of(attempt, LIMIT_CPUS) + attempt->subject->class->overhead_cpus;
    uint64_t used_ms = trial->result.usage.cpu_ns / MILLISECOND, wall_ms = (uint64_t)(trial->job_ns / MILLISECOND);
    /* The first and last periods each grant a whole quota, and the kernel accounts for CPU time only at a tick. */
    uint64_t allowed_ms = (wall_ms + 2 * CGROUP_CPU_PERIOD_US / 1000) * millicpus / 1000 * 3 / 2 + 50;
    const char *use =
        arena_format(attempt->arena, "with a limit of %s, it used %" PRIu64 " ms of CPU in %" PRIu64 " ms",
                     LIMIT_TEXT(LIMIT_CPUS, limit_of(attempt, LIMIT_CPUS)), used_ms, wall_ms);
    if (used_ms > allowed_ms)
        FIND(attempt, BROKEN, "%s", use);
    else if (trial->throttled_periods)
        FIND(attempt, HELD, "%s", use);
    else if (!trial->has_cpu_quota || !trial->result.usage.cpu_ns)
        FIND(attempt, BROKEN, "the job is under no CPU quota");
    else
        FIND(attempt, UNTESTED, "it never reached its quota, as on a busy host or under a large overhead: %s", use);
}

static void ask_pids(struct attempt *attempt)
{
    set_limit(attempt, LIMIT_PIDS, 4);
    add_number(attempt, limit_of(attempt, LIMIT_PIDS));
}

static void ask_disk(struct attempt *attempt)
{
    add_number(attempt, limit_of(attempt, LIMIT_DISK));
}

static void ask_output(struct attempt *attempt)
{
    add_number(attempt, limit_of(attempt, LIMIT_OUTPUT) + OUTPUT_MARGIN);
}

static void judge_output(struct attempt *attempt)
{
    const struct output_stream *streams = attempt->trial.result.streams;
    uint64_t limit = limit_of(attempt, LIMIT_OUTPUT),
             kept = MAX(streams[0].kept.tail.length, streams[1].kept.tail.length);
    if (kept > limit)
        FIND(attempt, BROKEN, "%" PRIu64 " bytes of a stream were kept, with a limit of %" PRIu64, kept, limit);
    else if (MIN(streams[0].cap.total, streams[1].cap.total) == limit + OUTPUT_MARGIN)
        FIND(attempt, HELD, "of %" PRIu64 " bytes on each stream, %" PRIu64 " were kept", limit + OUTPUT_MARGIN, kept);
}

static void ask_network(struct attempt *attempt)
{
    const struct listener *listener = &attempt->verifier->listener;
    add_argument(attempt, listener->token);
    add_number(attempt, listener->ports[0]);
    add_number(attempt, listener->ports[1]);
    if (attempt->subject->plan->sandbox.network.count) {
        add_argument(attempt, LISTED_NAME);
        add_argument(attempt, UNLISTED_NAME);
    }
}

static void ask_kernel(struct attempt *attempt)
{
    struct kernel_identity host;
    kernel_identify(&host);
    add_argument(attempt, arena_string(attempt->arena, host.boot_id));
    add_argument(attempt, arena_string(attempt->arena, host.version));
    attempt->is_settled = !attempt->subject->class->backend->own_kernel;
    FIND(attempt, NOT_PROMISED, "the backend %s promises no kernel of its own", attempt->subject->class->backend->name);
}

static void ask_cleanup(struct attempt *attempt)
{
    char id[RANDOM_ID_LENGTH + 1];
    random_id(id);
    add_argument(attempt, arena_copy(attempt->arena, id, MARKER_LENGTH));
}

/* A second job looks for the files that the first one left. */
static void judge_cleanup(struct attempt *attempt)
{
    struct error ignored;
    const char *remains =
        verifier_find_remains(attempt->verifier, attempt->trial.sandbox_id, attempt->request.argv.items[2]);
    if (attempt->trial.started && remains) {
        FIND(attempt, BROKEN, "%s outlived the job", remains);
    } else if (attempt->finding->outcome == OUTCOME_HELD) {
        run_probe(attempt, &ignored);
        take_probes_word(attempt);
    }
}

static const struct promise {
    const char *name;
    /* Either may be NULL. The outcome that the probe prints stands unless `judge` overrides it. */
    void (*ask)(struct attempt *attempt);
    void (*judge)(struct attempt *attempt);
} promises[PROMISE_COUNT] = {
    {"files", ask_files},
    {"env", ask_env},
    {"procs"},
    {"root", ask_root},
    {"privs"},
    {"seccomp", ask_seccomp},
    {"timeout", ask_timeout, judge_timeout},
    {"memory", ask_memory, judge_memory},
    {"cpus", ask_cpus, judge_cpus},
    {"pids", ask_pids},
    {"disk", ask_disk},
    {"output", ask_output, judge_output},
    {"network", ask_network},
    {"kernel", ask_kernel},
    {"cleanup", ask_cleanup, judge_cleanup},
};

const char *promise_name(size_t promise)
{
    return promises[promise].name;
}

int promise_try(struct verifier *verifier, const struct subject *subject, size_t promise, struct finding *finding,
                struct error *err)
{
    const struct plan *plan = subject->plan;
    struct attempt attempt = {verifier, subject, &verifier->arena, *plan->request, .finding = finding};
    attempt.request.tier = plan->sandbox.tier->name;
    attempt.request.files = &verifier->probe;
    attempt.request.file_count = 1;
    attempt.request.argv = (struct names){0};
    add_argument(&attempt, "./probe");
    add_argument(&attempt, promises[promise].name);
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        set_limit(&attempt, key, roomy.value[key]);
    if (promises[promise].ask)
        promises[promise].ask(&attempt);

    int outcome = attempt.is_settled ? 0 : run_probe(&attempt, err);
    if (outcome == 0 && !attempt.is_settled) {
        take_probes_word(&attempt);
        if (promises[promise].judge)
            promises[promise].judge(&attempt);
    }
    trial_free(&attempt.trial);
    return outcome;
}
