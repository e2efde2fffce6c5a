/* `runtier doctor`. A class counts as working only once it has started a sandbox and run a job under limits. */
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <string.h>

#include "backends/table.h"
#include "cmd/runtier/verbs.h"
#include "engine/execution.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/text.h"
#include "runtime/policy/exposure.h"
#include "seccomp/filter.h"

struct finding {
    const struct runtime_class *class;
    const char *program, *version, *kernel;
    int64_t start_ns;
    bool own_kernel;
    struct error problem;
    struct names lacks;
};

struct examination {
    struct arena arena;
    struct engine engine;
    struct policy policy;
    struct kernel_identity host;
    const char *cgroups;
    struct finding *findings; /* parallel to the policy's classes */
    struct names problems;
};

static const char *ask_version(struct arena *arena, const char *program)
{
    AUTO_BUFFER struct buffer output = {0};
    struct error ignored;
    if (run_for_output(KEYS(program, "--version"), clock_now() + 5 * SECOND, &output, &ignored) < 0)
        return NULL;
    return arena_copy(arena, output.data, strcspn(buffer_text(&output), "\n"));
}

/* The test job runs under the built-in settings, so that the outcome depends on the class and not on some role. */
static void try_class(struct examination *exam, struct finding *finding)
{
    struct tier tier = {"doctor", .classes = &finding->class, .class_count = 1, .settings.place = ""};
    struct role role = {"doctor", &tier, {.place = ""}, .image = HOST_IMAGE};
    struct policy policy = {.name = "", .default_role = &role, .built_in = exam->policy.built_in};
    struct request request = {.argv = names_of(KEYS("echo", "ok")), .has_argv = true};
    CLEANUP(plan_free) struct plan plan;
    CLEANUP(result_free) struct result result;
    struct kernel_identity kernel;
    result_begin(&result);
    if (plan_make(&plan, &policy, &request, &finding->problem) < 0)
        return;
    engine_try_class(&exam->engine, &plan, finding->class, &result, &kernel);
    finding->problem = result.error;
    finding->own_kernel = !kernel_is_same(&exam->host, &kernel);
    finding->start_ns = result.usage.setup_ns;
    finding->kernel = kernel.release[0] ? arena_string(&exam->arena, kernel.release) : NULL;
    bool answered = result.status == STATUS_EXITED && strcmp(buffer_text(&result.streams[0].kept.tail), "ok\n") == 0;
    if (!answered && finding->problem.code == ERROR_NONE)
        error_set(&finding->problem, ERROR_SANDBOX_FAILED,
                  "a trivial job gave the wrong answer (%s, exit code %d): %.300s", status_name(result.status),
                  result_exit_code(&result), buffer_text(&result.streams[1].kept.tail));
}

static const struct runtime_class *class_in_use(const struct examination *exam, const struct tier *tier)
{
    for (size_t i = 0; i < tier->class_count; i++)
        if (exam->findings[tier->classes[i] - exam->policy.classes].problem.code == ERROR_NONE)
            return tier->classes[i];
    return NULL;
}

static void check_host_ids(struct examination *exam)
{
    for (const struct passwd *user; (user = getpwent());)
        if (user->pw_uid >= STORE_FIRST_ID && user->pw_uid < HOST_IDS_FIRST + HOST_ID_BLOCKS * (uid_t)SANDBOX_ID_COUNT)
            names_add(&exam->arena, &exam->problems,
                      arena_format(&exam->arena, "the account %s has uid %u, which runtier gives to sandboxes; move it",
                                   user->pw_name, user->pw_uid));
    endpwent();
}

/* The test jobs write no audit record, so they can succeed on a full disk where a real job would fail. */
static void check_room_for_records(struct examination *exam)
{
    static const char block[4096];
    AUTO_CLOSE int fd = openat(exam->engine.state.fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if ((fd < 0 || write_all(fd, block, sizeof(block)) < 0) && (errno == ENOSPC || errno == EDQUOT))
        names_add(&exam->arena, &exam->problems,
                  arena_format(&exam->arena, "the disk of %s is full, so no job can be recorded or run; make room",
                               exam->engine.state_path));
}

static int check_role(struct examination *exam, const struct role *role, struct error *err)
{
    struct request request = {.role = role->name, .argv = names_of(KEYS("true")), .has_argv = true};
    CLEANUP(plan_free) struct plan plan;
    struct names warnings = {0};
    if (engine_plan(&exam->engine, &plan, &exam->policy, &request, err) < 0)
        return -1;
    if (!class_in_use(exam, plan.sandbox.tier))
        return fail(err, ERROR_TIER_UNAVAILABLE, "no class of its tier %s works", plan.sandbox.tier->name);
    if (exposure_check(&exam->policy, role, exam->engine.state_path, &exam->engine.mounts, err) < 0 ||
        image_check_backend(&plan.sandbox, class_in_use(exam, plan.sandbox.tier)->backend, err) < 0 ||
        image_check_available(exam->engine.state_path, &plan.sandbox, err) < 0)
        return -1;
    int stopped =
        plan.sandbox.seccomp.files.count ? filter_review(&plan.arena, &plan.sandbox.seccomp, &warnings, err) : 0;
    if (stopped > 0)
        return fail(err, ERROR_INVALID_POLICY, "its seccomp profile lets no job start; see `runtier policy check`");
    return stopped;
}

static void check_roles(struct examination *exam)
{
    for (size_t i = 0; i < exam->policy.role_names.count; i++) {
        const struct role *role = &exam->policy.roles[i];
        struct error err;
        if (check_role(exam, role, &err) < 0)
            names_add(&exam->arena, &exam->problems,
                      arena_format(&exam->arena, "the role %s cannot run: %s", role->name, err.message));
    }
}

static int examine(struct examination *exam, const struct invocation *invocation, struct error *err)
{
    struct engine *engine = &exam->engine;
    if (engine_survey(engine, option_state_path(invocation), err) < 0 ||
        policy_load(&exam->policy, option_policy_path(invocation), backend_table, err) < 0 ||
        exposure_check(&exam->policy, &(struct role){0}, engine->state_path, &engine->mounts, err) < 0 ||
        engine_open(engine, &exam->policy, err) < 0)
        return -1;
    kernel_identify(&exam->host);
    if (!(exam->cgroups = cgroup_layout(&engine->mounts, err)))
        names_add(&exam->arena, &exam->problems, arena_string(&exam->arena, err->message));

    exam->findings = arena_alloc(&exam->arena, exam->policy.class_names.count, sizeof(*exam->findings));
    for (size_t i = 0; i < exam->policy.class_names.count; i++) {
        struct finding *finding = &exam->findings[i];
        finding->class = &exam->policy.classes[i];
        const struct backend *backend = finding->class->backend;
        if (backend->probe(&exam->arena, finding->class, &finding->program, &finding->problem) == 0) {
            finding->version = ask_version(&exam->arena, finding->program);
            try_class(exam, finding);
        }
        bool works_wholly = finding->problem.code == ERROR_NONE &&
                            (!backend->takes_veth || backend->takes_veth(finding->program, &engine->state));
        if (!works_wholly && backend->diagnose)
            backend->diagnose(&exam->arena, finding->class, &finding->lacks);
    }
    check_roles(exam);
    check_host_ids(exam);
    check_room_for_records(exam);
    return 0;
}

static void print_text(const struct examination *exam)
{
    const struct policy *policy = &exam->policy;
    printf("Linux %s, cgroup %s, %s\n\nRuntime classes\n", exam->host.release,
           exam->cgroups ? exam->cgroups : "unusable", PRINTABLE(policy->name));
    for (size_t i = 0; i < policy->class_names.count; i++) {
        const struct finding *finding = &exam->findings[i];
        if (finding->problem.code != ERROR_NONE)
            printf("  %-12s FAILS  %s\n", finding->class->name, finding->problem.message);
        else
            printf("  %-12s ok     %s, %s, started in %lld ms\n", finding->class->name,
                   PRINTABLE(finding->version ? finding->version : finding->program),
                   finding->own_kernel ? "its own kernel" : "the host's kernel",
                   (long long)(finding->start_ns / MILLISECOND));
        for (size_t j = 0; j < finding->lacks.count; j++)
            printf("  %-12s        %s\n", "", PRINTABLE(finding->lacks.items[j]));
    }
    puts("\nTiers");
    for (size_t i = 0; i < policy->tier_names.count; i++) {
        const struct runtime_class *class = class_in_use(exam, &policy->tiers[i]);
        printf("  %-12s %s%s\n", policy->tiers[i].name, class ? "ok     runs on " : "unavailable",
               class ? class->name : "");
    }
    if (exam->problems.count)
        puts("\nProblems");
    for (size_t i = 0; i < exam->problems.count; i++)
        printf("  %s\n", PRINTABLE(exam->problems.items[i]));
}

static void write_finding(struct json *json, const struct finding *finding)
{
    json_object(json, NULL);
    json_string(json, "name", finding->class->name);
    json_string(json, "backend", finding->class->backend->name);
    json_bool(json, "ok", finding->problem.code == ERROR_NONE);
    json_string(json, "path", finding->program);
    json_string(json, "version", finding->version);
    json_string(json, "kernel", finding->kernel);
    json_thousandths(json, "start_ms", (uint64_t)finding->start_ns / 1000);
    result_write_error(json, &finding->problem);
    json_strings(json, "lacks", &finding->lacks);
    json_object_end(json);
}

static void print_json(const struct examination *exam)
{
    const struct policy *policy = &exam->policy;
    struct json json = report_begin();
    json_bool(&json, "ok", exam->problems.count == 0);
    json_string(&json, "kernel", exam->host.release);
    json_string(&json, "cgroups", exam->cgroups);
    json_string(&json, "policy", policy->path);
    json_list(&json, "runtime_classes");
    for (size_t i = 0; i < policy->class_names.count; i++)
        write_finding(&json, &exam->findings[i]);
    json_list_end(&json);
    json_list(&json, "tiers");
    for (size_t i = 0; i < policy->tier_names.count; i++) {
        const struct runtime_class *class = class_in_use(exam, &policy->tiers[i]);
        json_object(&json, NULL);
        json_string(&json, "name", policy->tiers[i].name);
        json_bool(&json, "ok", class != NULL);
        json_string(&json, "runtime_class", class ? class->name : NULL);
        json_object_end(&json);
    }
    json_list_end(&json);
    json_strings(&json, "problems", &exam->problems);
    report_end(&json);
}

int verb_doctor(struct invocation *invocation)
{
    struct examination exam = {0};
    struct error err;
    int exit_code;
    if (examine(&exam, invocation, &err) < 0) {
        exit_code = report_failure(invocation, &err, EXIT_CANNOT_RUN);
    } else {
        (wants_json(invocation) ? print_json : print_text)(&exam);
        exit_code = exam.problems.count ? EXIT_CHECK_FAILED : 0;
    }
    engine_close(&exam.engine);
    policy_free(&exam.policy);
    arena_free(&exam.arena);
    return exit_code;
}
