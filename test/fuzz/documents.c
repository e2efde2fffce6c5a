/* Requests, policies and seccomp profiles. */
#include <string.h>

#include "backends/table.h"
#include "runtime/base/path.h"
#include "runtime/base/yaml.h"
#include "runtime/policy/placement.h"
#include "runtime/policy/request_write.h"
#include "runtime/result/result_writer.h"
#include "seccomp/bpf.h"
#include "seccomp/profile.h"
#include "test/fuzz/targets.h"

static int parse_policy(struct policy *policy, const char *bytes, size_t length, struct error *err)
{
    AUTO_BUFFER struct buffer text = buffer_of(bytes, length);
    return policy_parse(policy, "/conf/policy.yaml", &text, backend_table, err);
}

const struct policy *sample_policy(void)
{
    static const char text[] =
        "secrets: {key: {from_env: K, env: KEY}, api: {file: a, route: {env: API, url: 'https://a.test/v1'}}}\n"
        "roles:\n"
        "  planner: {tier: container, seccomp: strict, max_limits: {memory: 1Gi}}\n"
        "  coder: {tier: hardened, images: ['py*'], secrets: [key, api],\n"
        "          network: ['a.test:443', '*.b.test:443', '10.1.0.0/16:5', '[fd00::/8]:6']}\n"
        "default_role: coder\n"
        "escalate: [{when: {language: js}, tier: hardened}, {when: {image: 'py*', secrets: true}, tier: vm}]\n";
    static struct policy policy;
    struct error err;
    CHECK(policy.name || parse_policy(&policy, text, strlen(text), &err) == 0);
    return &policy;
}

void check_planning(const struct policy *policy, const struct request *request)
{
    CLEANUP(plan_free) struct plan plan = {0};
    struct error err = {0};
    if (request_check(request, &err) < 0 || plan_make(&plan, policy, request, &err) < 0) {
        check_refusal(&err);
        return;
    }
    CHECK(plan.sandbox.tier->rank >= plan.sandbox.role->tier->rank && plan.process.argv.count > 0);
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        CHECK((key == LIMIT_CPU_TIME && !plan.max_limits.value[key]) ||
              (plan.sandbox.limits.value[key] > 0 && plan.sandbox.limits.value[key] <= plan.max_limits.value[key]));
    for (size_t i = 0; i < plan.sandbox.network.count; i++)
        CHECK(destination_is_within(&plan.sandbox.network.items[i], &plan.sandbox.role->network));
    for (size_t i = 0; i < plan.sandbox.secrets.count; i++)
        CHECK(names_contain(&plan.sandbox.role->secrets, plan.sandbox.secrets.items[i]));
    for (size_t i = 0; i < plan.process.file_count; i++)
        CHECK(!plan.process.files[i].host_path && !path_workspace_fault(plan.process.files[i].path));
}

static int parse_request(struct request *request, const char *bytes, size_t length, struct error *err)
{
    AUTO_BUFFER struct buffer text = buffer_of(bytes, length);
    return request_parse(request, &text, err);
}

void fuzz_request(const char *bytes, size_t length)
{
    CLEANUP(request_free) struct request request = {0}, copy = {0};
    AUTO_BUFFER struct buffer written = {0}, rewritten = {0};
    struct error err = {0};
    if (parse_request(&request, bytes, length, &err) < 0) {
        check_refusal(&err);
        return;
    }
    check_planning(sample_policy(), &request);

    /* The request must mean the same after it has been written for a server and read back. */
    CHECK(request_write(&written, &request, &err) == 0);
    CHECK(parse_request(&copy, written.data, written.length, &err) == 0);
    CHECK(request_write(&rewritten, &copy, &err) == 0 && strcmp(written.data, rewritten.data) == 0);
    CHECK(memcmp(request.limits.value, copy.limits.value, sizeof(copy.limits.value)) == 0);
}

/* What `policy show` prints is a policy too. */
static void check_printing(const struct policy *policy)
{
    CLEANUP(policy_free) struct policy copy = {0};
    AUTO_FREE char *printed = NULL;
    size_t length = 0;
    struct error err;
    FILE *out = open_memstream(&printed, &length);
    yaml_print(out, policy->tree);
    fclose(out);
    CHECK(parse_policy(&copy, printed, length, &err) == 0 && copy.role_names.count == policy->role_names.count);
}

void fuzz_policy(const char *bytes, size_t length)
{
    static const char job[] = "{\"language\": \"python\", \"code\": \"1\"}";
    CLEANUP(policy_free) struct policy policy = {0};
    CLEANUP(request_free) struct request request = {0};
    struct error err = {0};
    struct placement placement = {0};
    if (parse_policy(&policy, bytes, length, &err) < 0) {
        check_refusal(&err);
        return;
    }
    CHECK(parse_request(&request, job, strlen(job), &err) == 0);
    for (size_t i = 0; i < policy.role_names.count; i++) {
        request.role = policy.role_names.items[i];
        check_planning(&policy, &request);
    }
    if (placement_decide(&request.arena, &policy, &(struct placement_input){.namespace = "a", .image = "b"}, &placement,
                         &err) == 0)
        CHECK(placement.tier->rank >= placement.role->tier->rank);
    check_printing(&policy);
}

void fuzz_seccomp(const char *bytes, size_t length)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer text = buffer_of(bytes, length), program = {0}, chained = {0};
    struct seccomp_profile profile;
    struct error err = {0};
    if (profile_parse(&arena, "profile.json", &text, &profile, &err) < 0 ||
        profile_compile(&profile, &program, &err) < 0 ||
        bpf_chain((struct buffer[]){program, program}, 2, &chained, &err) < 0) {
        check_refusal(&err);
        return;
    }
    /* A filter added to itself is the same filter. */
    for (size_t i = 0; i < profile.rule_count; i++) {
        const struct seccomp_rule *rule = &profile.rules[i];
        uint64_t arguments[SYSCALL_ARGUMENTS] = {0};
        int number = seccomp_syscall_resolve_name(rule->name);
        for (unsigned j = 0; j < rule->condition_count; j++)
            arguments[rule->conditions[j].arg] = rule->conditions[j].datum_a;
        CHECK(bpf_evaluate(&program, seccomp_arch_native(), number, arguments) ==
              bpf_evaluate(&chained, seccomp_arch_native(), number, arguments));
    }
}

void fuzz_rich_output(const char *bytes, size_t length)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0};
    const struct node *root;
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    result_write(&json, &(struct result){.rich_output = {.data = bytes, .length = length}});
    json_finish(&json);
    CHECK(json_parse(&arena, &text, &root, &(struct error){0}) == 0);
    CHECK(node_get(root, "displays")->kind == NODE_LIST && node_get(root, "value") && node_get(root, "notes"));
}
