/* `runtier verify`: tests every promise, for every role, on every class that could get that role's jobs. */
#include "cmd/runtier/verify/verify.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "backends/table.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/text.h"
#include "runtime/policy/exposure.h"

static const char *const outcome_names[OUTCOME_COUNT] = {"untested", "held", "broken", "not_promised"};
static const char *const outcome_marks[OUTCOME_COUNT] = {"?", "ok", "FAIL", "-"};

struct row {
    const char *role, *tier, *class; /* the last two are NULL if the role was refused before they were known */
    const char *unavailable;         /* why the class could not be tested at all, or NULL */
    bool shares_kernel;              /* it ran on the host's kernel, although its backend promises its own */
    bool has_substitute;             /* another class of its tier, whose kernel is no weaker, was tested instead */
    struct promise_result results[PROMISE_COUNT];
};

struct verification {
    struct verifier verifier;
    struct names promises, roles; /* the ones that the flags selected */
    struct names untried_roles;
    struct row *rows;
    size_t row_count, totals[OUTCOME_COUNT];
};

static bool is_chosen(const struct verification *verification, size_t promise)
{
    return names_contain(&verification->promises, promise_name(promise));
}

static void mark_unavailable(struct verification *verification, struct row *row, const struct error *cause)
{
    row->unavailable = arena_string(&verification->verifier.arena, cause->message);
    row->shares_kernel = cause->code == ERROR_SHARED_KERNEL;
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++) {
        /* The supervisor found the shared kernel by itself, and sent no job. */
        bool is_broken = row->shares_kernel && strcmp(promise_name(promise), "kernel") == 0;
        row->results[promise] =
            (struct promise_result){is_broken ? OUTCOME_BROKEN : OUTCOME_UNTESTED, row->unavailable};
    }
}

static int test_class(struct verification *verification, const struct test_target *target, struct row *row,
                      struct error *err)
{
    bool has_started = false;
    *row = (struct row){.role = target->plan->sandbox.role->name,
                        .tier = target->plan->sandbox.tier->name,
                        .class = target->class->name};
    if (isatty(STDERR_FILENO))
        say("trying the role %s on %s", row->role, row->class);
    for (size_t promise = 0; promise < PROMISE_COUNT && !row->unavailable; promise++) {
        struct promise_result *result = &row->results[promise];
        if (!is_chosen(verification, promise))
            continue;
        if (promise_test(&verification->verifier, target, promise, result, err) == 0)
            has_started = true;
        else if (has_started)
            *result =
                (struct promise_result){OUTCOME_UNTESTED, arena_string(&verification->verifier.arena, err->message)};
        else
            mark_unavailable(verification, row, err);
        if (interruption_check(verification->verifier.cancel, err) < 0)
            return -1;
    }
    return 0;
}

static struct row *add_row(struct verification *verification)
{
    return ARENA_PUSH(&verification->verifier.arena, verification->rows, verification->row_count);
}

static int test_tier(struct verification *verification, const struct plan *plan, struct error *err)
{
    const struct tier *tier = plan->sandbox.tier;
    size_t first = verification->row_count;
    bool one_works = false, own_kernel_works = false;
    for (size_t i = 0; i < tier->class_count; i++) {
        struct row *row = add_row(verification);
        if (test_class(verification, &(struct test_target){plan, tier->classes[i]}, row, err) < 0)
            return -1;
        one_works |= !row->unavailable;
        own_kernel_works |= !row->unavailable && tier->classes[i]->backend->kernel != KERNEL_HOST;
    }
    for (size_t i = 0; i < tier->class_count; i++) {
        struct row *row = &verification->rows[first + i];
        bool is_covered = tier->classes[i]->backend->kernel != KERNEL_HOST ? own_kernel_works : one_works;
        row->has_substitute = row->unavailable && is_covered && !row->shares_kernel;
    }
    return 0;
}

/* Returns whether the row's class did not start, or none of its probes gave an answer. */
static bool is_untried(const struct verification *verification, const struct row *row)
{
    size_t counts[OUTCOME_COUNT] = {0};
    if (row->unavailable)
        return !row->has_substitute;
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
        counts[row->results[promise].outcome] += is_chosen(verification, promise);
    return counts[OUTCOME_UNTESTED] && !counts[OUTCOME_HELD] && !counts[OUTCOME_BROKEN];
}

/*
 * A role runs on a lower tier than usual if a request gives up the network or the secrets for which a rule raises it.
 * So all four combinations are planned, and each distinct tier is tested.
 */
static int test_role(struct verification *verification, const char *name, struct error *err)
{
    struct verifier *verifier = &verification->verifier;
    struct engine *engine = &verifier->engine;
    uint64_t tiers_tried = 0;
    for (unsigned given_up = 0; given_up < 4; given_up++) {
        struct request request = {.role = name, .argv = names_of(KEYS("probe")), .has_argv = true};
        request.has_secrets = given_up & 1;
        request.has_network = given_up & 2;
        CLEANUP(plan_free) struct plan plan;
        bool planned =
            engine_plan(engine, &plan, &verifier->policy, &request, err) == 0 &&
            exposure_check(&verifier->policy, plan.sandbox.role, engine->state_path, &engine->mounts, err) == 0;
        if (planned && !plan.sandbox.tier->class_count)
            planned = !fail(err, ERROR_TIER_UNAVAILABLE, "the policy defines no class of the tier %s",
                            plan.sandbox.tier->name);
        if (!planned && given_up == 0) {
            struct row *row = add_row(verification);
            row->role = name;
            mark_unavailable(verification, row, err);
        }
        if (!planned || tiers_tried >> plan.sandbox.tier->rank & 1)
            continue;
        tiers_tried |= UINT64_C(1) << plan.sandbox.tier->rank;
        if (test_tier(verification, &plan, err) < 0)
            return -1;
    }
    return 0;
}

static int execute(struct verification *verification, const struct invocation *invocation, struct error *err)
{
    struct verifier *verifier = &verification->verifier;
    struct engine *engine = &verifier->engine;
    CLEANUP(policy_free) struct policy policy = {0};
    struct names promises = {0};
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
        names_add(&verifier->arena, &promises, promise_name(promise));
    if (engine_survey(engine, option_state_path(invocation), err) < 0 ||
        option_choose(invocation, OPTION_ONLY, &promises, &verifier->arena, &verification->promises, err) < 0 ||
        policy_load(&policy, option_policy_path(invocation), backend_table, err) < 0 ||
        exposure_check(&policy, &(struct role){0}, engine->state_path, &engine->mounts, err) < 0)
        return -1;
    engine->is_remote = policy_is_remote(&policy);
    if (engine_open(engine, NULL, err) < 0 || (verifier->cancel = interruption_watch(err)) < 0 ||
        verifier_prepare(verifier, &policy, err) < 0 ||
        option_choose(invocation, OPTION_ONLY_ROLE, &verifier->policy.role_names, &verifier->arena,
                      &verification->roles, err) < 0)
        return -1;
    for (size_t i = 0; i < verification->roles.count; i++)
        if (test_role(verification, verification->roles.items[i], err) < 0)
            return -1;
    for (const struct row *row = verification->rows; row < verification->rows + verification->row_count; row++) {
        for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
            verification->totals[row->results[promise].outcome] +=
                is_chosen(verification, promise) && !row->has_substitute;
        if (is_untried(verification, row) && !names_contain(&verification->untried_roles, row->role))
            names_add(&verifier->arena, &verification->untried_roles, row->role);
    }
    return 0;
}

static void print_notes(const struct verification *verification, const struct row *row)
{
    const char *on = row->class ? " on " : "", *class = row->class ? row->class : "";
    if (row->unavailable)
        printf("%s%s%s was not tried: %s\n", row->role, on, class, row->unavailable);
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++) {
        const struct promise_result *result = &row->results[promise];
        if (is_chosen(verification, promise) &&
            (result->outcome == OUTCOME_BROKEN || (result->outcome == OUTCOME_UNTESTED && !row->unavailable)))
            printf("%s%s%s: %s is %s: %s\n", row->role, on, class, promise_name(promise),
                   outcome_names[result->outcome], PRINTABLE(result->detail));
    }
}

static void print_table(const struct verification *verification)
{
    const struct row *end = verification->rows + verification->row_count;
    int role_width = (int)strlen("ROLE"), class_width = (int)strlen("CLASS");
    for (const struct row *row = verification->rows; row < end; row++) {
        role_width = MAX(role_width, (int)strlen(row->role));
        class_width = MAX(class_width, row->class ? (int)strlen(row->class) : 0);
    }
    printf("%-*s  %-*s ", role_width, "ROLE", class_width, "CLASS");
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
        if (is_chosen(verification, promise))
            printf(" %4s", promise_name(promise));
    for (const struct row *row = verification->rows; row < end; row++) {
        printf("\n%-*s  %-*s ", role_width, row->role, class_width, row->class ? row->class : "-");
        for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
            if (is_chosen(verification, promise))
                printf(" %*s", MAX(4, (int)strlen(promise_name(promise))),
                       outcome_marks[row->results[promise].outcome]);
    }
    printf("\n\n%zu held (ok), %zu broken (FAIL), %zu untested (?), %zu not promised (-)\n",
           verification->totals[OUTCOME_HELD], verification->totals[OUTCOME_BROKEN],
           verification->totals[OUTCOME_UNTESTED], verification->totals[OUTCOME_NOT_PROMISED]);
    for (const struct row *row = verification->rows; row < end; row++)
        print_notes(verification, row);
    for (size_t i = 0; i < verification->untried_roles.count; i++)
        printf("FAIL: the role %s could not be tried; mend that, or name only the other roles with --role\n",
               verification->untried_roles.items[i]);
}

static void print_json(const struct verification *verification, bool ok)
{
    struct json json = report_begin();
    json_bool(&json, "ok", ok);
    json_string(&json, "policy", verification->verifier.policy.path);
    for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        json_integer(&json, outcome_names[outcome], (int64_t)verification->totals[outcome]);
    json_strings(&json, "untried_roles", &verification->untried_roles);
    json_list(&json, "roles");
    for (const struct row *row = verification->rows; row < verification->rows + verification->row_count; row++) {
        json_object(&json, NULL);
        json_string(&json, "role", row->role);
        json_string(&json, "tier", row->tier);
        json_string(&json, "runtime_class", row->class);
        json_string(&json, "unavailable", row->unavailable);
        json_object(&json, "promises");
        for (size_t promise = 0; promise < PROMISE_COUNT; promise++) {
            if (!is_chosen(verification, promise))
                continue;
            json_object(&json, promise_name(promise));
            json_string(&json, "outcome", outcome_names[row->results[promise].outcome]);
            json_string(&json, "detail", row->results[promise].detail);
            json_object_end(&json);
        }
        json_object_end(&json);
        json_object_end(&json);
    }
    json_list_end(&json);
    report_end(&json);
}

static int exit_code_of(const struct verification *verification, bool is_strict)
{
    const size_t *totals = verification->totals;
    if (totals[OUTCOME_BROKEN] || (totals[OUTCOME_UNTESTED] && is_strict))
        return EXIT_CHECK_FAILED;
    if (!totals[OUTCOME_HELD] && (totals[OUTCOME_UNTESTED] || !verification->row_count))
        return EXIT_CANNOT_RUN;
    return verification->untried_roles.count ? EXIT_CHECK_FAILED : 0;
}

int verb_verify(struct invocation *invocation)
{
    struct verification verification = {.verifier.cancel = -1};
    struct error err;
    int exit_code = 0;
    if (execute(&verification, invocation, &err) < 0) {
        exit_code = report_failure(invocation, &err, err.code == ERROR_CANCELLED ? EXIT_CANCELLED : EXIT_CANNOT_RUN);
    } else {
        exit_code = exit_code_of(&verification, option_value(invocation, OPTION_STRICT) != NULL);
        if (wants_json(invocation))
            print_json(&verification, exit_code == 0);
        else
            print_table(&verification);
    }
    verifier_close(&verification.verifier);
    return exit_code;
}
