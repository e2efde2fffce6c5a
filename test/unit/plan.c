/* From a request and a policy to a plan. */
#include "test/unit/support.h"

SUITE(plan);

static const char LAYERED[] =
    "tiers:\n"
    "- {name: low, runtime_classes: [runc], limits: {memory: 300Mi, pids: 30}}\n"
    "- {name: mid, runtime_classes: [gvisor], limits: {memory: 900Mi, pids: 10}, max_limits: {cpus: 0.5}, seccomp: "
    "mid.json}\n"
    "- {name: top, runtime_classes: [kata], max_limits: {timeout: 9h}}\n"
    "limits: {memory: 100Mi, pids: 40, disk: 10Mi}\n"
    "roles: {r: {tier: low, limits: {pids: 20}, seccomp: {path: own.json, replace: true}, images: ['py*'], secrets: "
    "[key]}}\n"
    "default_role: r\nsecrets: {key: {from_env: K, env: KEY}}\n"
    "escalate: [{when: {language: js}, tier: mid}, {when: {image: 'py*', secrets: true}, tier: top}]\n";

Test(plan, limits_merge_key_by_key_and_remember_their_rule)
{
    const struct plan *plan = make_plan(read_policy(LAYERED), "{'argv': ['a'], 'limits': {'cpus': 4}}");
    cr_assert(plan, "%s", err.message);
    const char *rules[LIMIT_COUNT] = {
        "built-in limits.timeout", "tiers.low.limits.memory", "request", "roles.r.limits.pids", "limits.disk",
        "built-in limits.output"};
    const uint64_t values[LIMIT_COUNT] = {60000, 300 << 20, 4000, 20, 10 << 20, 1 << 20};
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        expect_text(plan->limit_rules[key] ?: "", rules[key] ?: "");
        cr_assert_eq(plan->sandbox.limits.value[key], values[key]);
    }
    cr_assert_eq(plan->sandbox.seccomp.base, SECCOMP_BASE_NONE);
}

Test(plan, a_raised_tier_only_lowers_limits_and_adds_its_filter)
{
    const struct policy *policy = read_policy(LAYERED);
    const char *const *requests =
        KEYS("{'argv': ['a'], 'tier': 'mid'}", "{'language': 'Node', 'code': ''}",
             "{'language': 'js', 'code': '', 'tier': 'low'}", "{'language': 'js', 'code': '', 'tier': 'top'}");
    for (; *requests; requests++) {
        const struct plan *plan = make_plan(policy, *requests);
        cr_assert(plan && plan->sandbox.tier->rank >= 1, "%s", *requests);
        cr_assert(plan->sandbox.limits.value[LIMIT_MEMORY] == 300 << 20 &&
                  plan->sandbox.limits.value[LIMIT_PIDS] == 10);
        cr_assert(plan->sandbox.limits.value[LIMIT_CPUS] == 500 && plan->max_limits.value[LIMIT_TIMEOUT] == 3600000);
        cr_assert(plan->sandbox.seccomp.base == SECCOMP_BASE_DEFAULT && plan->sandbox.seccomp.files.count == 2);
    }
    cr_assert_null(make_plan(policy, "{'argv': ['a'], 'tier': 'mid', 'limits': {'cpus': 1}}"));
    expect_contains(err.message, "tiers.mid.max_limits.cpus");
}

Test(plan, a_rule_needs_all_its_conditions_on_the_resulting_plan)
{
    const struct policy *policy = read_policy(LAYERED);
    expect_text(make_plan(policy, "{'argv': ['a'], 'image': 'py3'}")->sandbox.tier->name, "top");
    expect_text(make_plan(policy, "{'argv': ['a'], 'image': 'py3', 'secrets': []}")->sandbox.tier->name, "low");
    cr_assert(!make_plan(policy, "{'argv': ['a'], 'image': 'go'}") && err.code == ERROR_IMAGE_DENIED);
    cr_assert(!make_plan(policy, "{'argv': ['a'], 'env': {'KEY': 'x'}}") && err.code == ERROR_SECRET_DENIED);
}

Test(plan, code_becomes_a_file_and_a_command)
{
    const struct policy *policy = read_policy(LAYERED);
    const struct plan *plan =
        make_plan(policy, "{'language': 'PYTHON3', 'code': 'x', 'args': ['-v'], 'env': {'HOME': '/h'}}");
    expect_text(names_join(&test_arena, &plan->process.argv, " "), "python3 /workspace/main.py -v");
    expect_text(plan->process.files[0].path, "main.py");
    cr_assert(names_contain(&plan->process.env, "HOME=/h") && !names_contain(&plan->process.env, "HOME=/home/agent"));
    plan = make_plan(policy, "{'language': 'sh', 'code': '', 'files': [{'path': 'main.sh/x', 'text': ''}]}");
    expect_text(names_join(&test_arena, &plan->process.argv, " "), "sh /dev/job/runtier_job.sh");
    plan = make_plan(
        policy, "{'language': 'sh', 'code': '', 'filename': './a/b.*', 'files': [{'path': 'main.sh', 'text': ''}]}");
    expect_text(names_join(&test_arena, &plan->process.argv, " "), "sh /workspace/a/b.sh");
    cr_assert_null(
        make_plan(policy, "{'language': 'sh', 'code': '', 'filename': 'a/b', 'files': [{'path': 'a', 'text': ''}]}"));
    expect_contains(err.message, "collides");
}

Test(plan, a_destination_must_lie_within_one_of_the_roles)
{
    const struct policy *policy =
        read_policy("roles: {r: {tier: vm, network: ['api.a.test:443', '*.b.test:443', '10.1.0.0/16:5', '[::/0]:6']}}\n"
                    "default_role: r");
    for (const char *const *inside = KEYS("API.a.test.:443", "x.b.test:443", "*.x.b.test:443", "*.b.test:443",
                                          "10.1.2.3:5", "10.1.128.0/17:5", "[::ffff:10.1.0.1]:5", "[fd00::]/8:6");
         *inside; inside++)
        cr_assert(make_plan(policy, FORMAT("{'argv': ['a'], 'network': ['%s']}", *inside)), "%s", err.message);
    for (const char *const *outside = KEYS("api.a.test:80", "*.a.test:443", "x.api.a.test:443", "b.test:443",
                                           "evilb.test:443", "*.test:443", "10.0.0.0/8:5", "10.2.0.1:5", "10.9.9.9:6");
         *outside; outside++) {
        cr_assert_null(make_plan(policy, FORMAT("{'argv': ['a'], 'network': ['%s']}", *outside)), "%s", *outside);
        cr_assert_eq(err.code, ERROR_NETWORK_DENIED, "%s", err.message);
    }
    for (const char *const *bad = KEYS("*:443", "a.test:0", "a.test:65536", "10.1:5", "10.1.0.0/33:5", "::1:6",
                                       "a..test:1", "https://a.test:443");
         *bad; bad++)
        cr_assert_null(read_request(FORMAT("{'argv': ['a'], 'network': ['%s']}", *bad)), "%s", *bad);
}
