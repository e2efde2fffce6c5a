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
    bool has_stand_in;               /* another class of its tier, whose kernel is no weaker, was tested instead */
    struct finding findings[PROMISE_COUNT];
};

struct survey {
    struct verifier verifier;
    struct names promises, roles; /* the ones that the flags selected */
    struct names untried_roles;
    struct row *rows;
    size_t row_count, totals[OUTCOME_COUNT];
};

static bool is_chosen(const struct survey *survey, size_t promise)
{
    return names_contain(&survey->promises, promise_name(promise));
}

static void give_up(struct survey *survey, struct row *row, const struct error *cause)
{
    row->unavailable = arena_string(&survey->verifier.arena, cause->message);
    row->shares_kernel = cause->code == ERROR_SHARED_KERNEL;
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++) {
        /* The supervisor found the shared kernel by itself, and sent no job. */
        bool is_broken = row->shares_kernel && strcmp(promise_name(promise), "kernel") == 0;
        row->findings[promise] = (struct finding){is_broken ? OUTCOME_BROKEN : OUTCOME_UNTESTED, row->unavailable};
    }
}

static int try_class(struct survey *survey, const struct subject *subject, struct row *row, struct error *err)
{
    bool has_started = false;
    *row = (struct row){subject->plan->sandbox.role->name, subject->plan->sandbox.tier->name, subject->class->name};
    if (isatty(STDERR_FILENO))
        say("trying the role %s on %s", row->role, row->class);
    for (size_t promise = 0; promise < PROMISE_COUNT && !row->unavailable; promise++) {
        struct finding *finding = &row->findings[promise];
        if (!is_chosen(survey, promise))
            continue;
        if (promise_try(&survey->verifier, subject, promise, finding, err) == 0)
            has_started = true;
        else if (has_started)
            *finding = (struct finding){OUTCOME_UNTESTED, arena_string(&survey->verifier.arena, err->message)};
        else
            give_up(survey, row, err);
        if (interruption_check(survey->verifier.cancel, err) < 0)
            return -1;
    }
    return 0;
}

static struct row *add_row(struct survey *survey)
{
    return ARENA_PUSH(&survey->verifier.arena, survey->rows, survey->row_count);
}

static int try_tier(struct survey *survey, const struct plan *plan, struct error *err)
{
    const struct tier *tier = plan->sandbox.tier;
    size_t first = survey->row_count;
    bool one_works = false, own_kernel_works = false;
    for (size_t i = 0; i < tier->class_count; i++) {
        struct row *row = add_row(survey);
        if (try_class(survey, &(struct subject){plan, tier->classes[i]}, row, err) < 0)
            return -1;
        one_works |= !row->unavailable;
        own_kernel_works |= !row->unavailable && tier->classes[i]->backend->own_kernel;
    }
    for (size_t i = 0; i < tier->class_count; i++) {
        struct row *row = &survey->rows[first + i];
        bool is_covered = tier->classes[i]->backend->own_kernel ? own_kernel_works : one_works;
        row->has_stand_in = row->unavailable && is_covered && !row->shares_kernel;
    }
    return 0;
}

/* Returns whether the row's class did not start, or none of its probes gave an answer. */
static bool is_untried(const struct survey *survey, const struct row *row)
{
    size_t counts[OUTCOME_COUNT] = {0};
    if (row->unavailable)
        return !row->has_stand_in;
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
        counts[row->findings[promise].outcome] += is_chosen(survey, promise);
    return counts[OUTCOME_UNTESTED] && !counts[OUTCOME_HELD] && !counts[OUTCOME_BROKEN];
}

/*
 * A role runs on a lower tier than usual if a request gives up the network or the secrets for which a rule raises it.
 * So all four combinations are planned, and each distinct tier is tested.
 */
static int try_role(struct survey *survey, const char *name, struct error *err)
{
    struct verifier *verifier = &survey->verifier;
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
            struct row *row = add_row(survey);
            row->role = name;
            give_up(survey, row, err);
        }
        if (!planned || tiers_tried >> plan.sandbox.tier->rank & 1)
            continue;
        tiers_tried |= UINT64_C(1) << plan.sandbox.tier->rank;
        if (try_tier(survey, &plan, err) < 0)
            return -1;
    }
    return 0;
}

static int carry_out(struct survey *survey, const struct invocation *invocation, struct error *err)
{
    struct verifier *verifier = &survey->verifier;
    struct engine *engine = &verifier->engine;
    CLEANUP(policy_free) struct policy policy = {0};
    struct names promises = {0};
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
        names_add(&verifier->arena, &promises, promise_name(promise));
    if (engine_survey(engine, option_state_path(invocation), err) < 0 ||
        option_choose(invocation, OPTION_ONLY, &promises, &verifier->arena, &survey->promises, err) < 0 ||
        policy_load(&policy, option_policy_path(invocation), backend_table, err) < 0 ||
        exposure_check(&policy, &(struct role){0}, engine->state_path, &engine->mounts, err) < 0 ||
        engine_open(engine, NULL, err) < 0 || (verifier->cancel = interruption_watch(err)) < 0 ||
        verifier_prepare(verifier, &policy, err) < 0 ||
        option_choose(invocation, OPTION_ONLY_ROLE, &verifier->policy.role_names, &verifier->arena, &survey->roles,
                      err) < 0)
        return -1;
    for (size_t i = 0; i < survey->roles.count; i++)
        if (try_role(survey, survey->roles.items[i], err) < 0)
            return -1;
    for (const struct row *row = survey->rows; row < survey->rows + survey->row_count; row++) {
        for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
            survey->totals[row->findings[promise].outcome] += is_chosen(survey, promise) && !row->has_stand_in;
        if (is_untried(survey, row) && !names_contain(&survey->untried_roles, row->role))
            names_add(&verifier->arena, &survey->untried_roles, row->role);
    }
    return 0;
}

static void print_notes(const struct survey *survey, const struct row *row)
{
    const char *on = row->class ? " on " : "", *class = row->class ? row->class : "";
    if (row->unavailable)
        printf("%s%s%s was not tried: %s\n", row->role, on, class, row->unavailable);
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++) {
        const struct finding *finding = &row->findings[promise];
        if (is_chosen(survey, promise) &&
            (finding->outcome == OUTCOME_BROKEN || (finding->outcome == OUTCOME_UNTESTED && !row->unavailable)))
            printf("%s%s%s: %s is %s: %s\n", row->role, on, class, promise_name(promise),
                   outcome_names[finding->outcome], PRINTABLE(finding->detail));
    }
}

static void print_table(const struct survey *survey)
{
    const struct row *end = survey->rows + survey->row_count;
    int role_width = (int)strlen("ROLE"), class_width = (int)strlen("CLASS");
    for (const struct row *row = survey->rows; row < end; row++) {
        role_width = MAX(role_width, (int)strlen(row->role));
        class_width = MAX(class_width, row->class ? (int)strlen(row->class) : 0);
    }
    printf("%-*s  %-*s ", role_width, "ROLE", class_width, "CLASS");
    for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
        if (is_chosen(survey, promise))
            printf(" %4s", promise_name(promise));
    for (const struct row *row = survey->rows; row < end; row++) {
        printf("\n%-*s  %-*s ", role_width, row->role, class_width, row->class ? row->class : "-");
        for (size_t promise = 0; promise < PROMISE_COUNT; promise++)
            if (is_chosen(survey, promise))
                printf(" %*s", MAX(4, (int)strlen(promise_name(promise))),
                       outcome_marks[row->findings[promise].outcome]);
    }
    printf("\n\n%zu held (ok), %zu broken (FAIL), %zu untested (?), %zu not promised (-)\n",
           survey->totals[OUTCOME_HELD], survey->totals[OUTCOME_BROKEN], survey->totals[OUTCOME_UNTESTED],
           survey->totals[OUTCOME_NOT_PROMISED]);
    for (const struct row *row = survey->rows; row < end; row++)
        print_notes(survey, row);
    for (size_t i = 0; i < survey->untried_roles.count; i++)
        printf("FAIL: the role %s could not be tried; mend that, or name only the other roles with --role\n",
               survey->untried_roles.items[i]);
}

static void print_json(const struct survey *survey, bool ok)
{
    struct json json = report_begin();
    json_bool(&json, "ok", ok);
    json_string(&json, "policy", survey->verifier.policy.path);
    for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        json_integer(&json, outcome_names[outcome], (int64_t)survey->totals[outcome]);
    json_strings(&json, "untried_roles", &survey->untried_roles);
    json_list(&json, "roles");
    for (const struct row *row = survey->rows; row < survey->rows + survey->row_count; row++) {
        json_object(&json, NULL);
        json_string(&json, "role", row->role);
        json_string(&json, "tier", row->tier);
        json_string(&json, "runtime_class", row->class);
        json_string(&json, "unavailable", row->unavailable);
        json_object(&json, "promises");
        for (size_t promise = 0; promise < PROMISE_COUNT; promise++) {
            if (!is_chosen(survey, promise))
                continue;
            json_object(&json, promise_name(promise));
            json_string(&json, "outcome", outcome_names[row->findings[promise].outcome]);
            json_string(&json, "detail", row->findings[promise].detail);
            json_object_end(&json);
        }
        json_object_end(&json);
        json_object_end(&json);
    }
    json_list_end(&json);
    report_end(&json);
}

static int exit_code_of(const struct survey *survey, bool is_strict)
{
    const size_t *totals = survey->totals;
    if (totals[OUTCOME_BROKEN] || (totals[OUTCOME_UNTESTED] && is_strict))
        return EXIT_CHECK_FAILED;
    if (!totals[OUTCOME_HELD] && (totals[OUTCOME_UNTESTED] || !survey->row_count))
        return EXIT_CANNOT_RUN;
    return survey->untried_roles.count ? EXIT_CHECK_FAILED : 0;
}

int verb_verify(struct invocation *invocation)
{
    struct survey survey = {.verifier.cancel = -1};
    struct error err;
    int exit_code = 0;
    if (carry_out(&survey, invocation, &err) < 0) {
        exit_code = report_failure(invocation, &err, err.code == ERROR_CANCELLED ? EXIT_CANCELLED : EXIT_CANNOT_RUN);
    } else {
        exit_code = exit_code_of(&survey, option_value(invocation, OPTION_STRICT) != NULL);
        if (wants_json(invocation))
            print_json(&survey, exit_code == 0);
        else
            print_table(&survey);
    }
    verifier_close(&survey.verifier);
    return exit_code;
}
