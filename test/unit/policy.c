/* Reading policies. */
#include "runtime/policy/backend.h"
#include "test/unit/support.h"

#define EIGHT_TIMES(text) text text text text text text text text
#define DIGEST_A EIGHT_TIMES("aaaaaaaa")
#define DIGEST_B EIGHT_TIMES("bbbbbbbb")

SUITE(policy);

Test(policy, a_file_gets_the_built_in_tiers_but_never_the_roles)
{
    const struct policy *policy = read_policy("version: 1\nroles: {mine: {tier: hardened}}");
    cr_assert(policy && policy->tier_names.count == 3 && policy->role_names.count == 1 && !policy->default_role);
    expect_text(policy->roles[0].tier->classes[0]->backend->name, "runsc");
    cr_assert_null(make_plan(policy, "{'argv': ['a'], 'role': 'coder'}"));
    cr_assert_null(make_plan(policy, "{'argv': ['a']}"));
    cr_assert_eq(err.code, ERROR_ROLE_DENIED);

    policy = read_policy("runtime_classes: {crun: {backend: crun}}");
    cr_assert(policy && policy->tiers[0].class_count == 1 && policy->tiers[1].class_count == 0);
}

Test(policy, files_as_people_save_them_are_read)
{
    const char *const *forms = KEYS(
        "\xEF\xBB\xBF# ours\r\n---\r\nversion: \"1\"\r\nroles:\r\n  no:  # a name\r\n    tier: vm\r\n    limits:\r\n"
        "      pids: '7'\r\n    mounts:\r\nescalate:\r\n...\r\n",
        "{\r\n\t\"version\": 1,\r\n\t\"roles\": {\"no\":{\"tier\":\"vm\",\"limits\":{\"pids\":7}}}\r\n}",
        "roles:\n  base: &base {tier: container, limits: &small {pids: 7}}\n  no: {<<: *base, tier: vm, max_limits: "
        "*small}\n---\n");
    for (; *forms; forms++) {
        const struct plan *plan = make_plan(read_policy(*forms), "{'argv': ['a'], 'role': 'no'}");
        cr_assert(plan && plan->sandbox.limits.value[LIMIT_PIDS] == 7, "%s", err.message);
        expect_text(plan->sandbox.tier->name, "vm");
    }
}

Test(policy, json_keeps_its_escapes_and_its_lines)
{
    const struct policy *policy = read_policy("{\"seccomp\": \"\\/\\ud83d\\ude00.json\"}");
    cr_assert(policy, "%s", err.message);
    expect_text(policy->settings.seccomp.file, "/\U0001F600.json");
    cr_assert_null(read_policy("{\n\"roles\": {\n\"a\": {\"tier\": \"none\"}}}"));
    expect_contains(err.message, "line 3: roles.a.tier");
}

Test(policy, every_section_is_accepted)
{
    const struct policy *policy =
        read_policy("runtime_classes:\n"
                    "  gvisor: {backend: runsc, path: bin/runsc, args: [--platform=systrap], overhead: {podFixed: "
                    "{memory: 40Mi, cpu: 250m}},\n"
                    "           scheduling: {nodeSelector: {sandbox: gvisor}}}\n"
                    "roles:\n"
                    "  a: {tier: hardened, network: ['*.a.test:443'], secrets: [key, web], pool: {size: 4, language: "
                    "py, preload: [csv]},\n"
                    "      approval: {command: [/bin/ask], timeout: 5m}, image: py311, images: ['py*'], mounts: "
                    "[{source: d, path: /d/}]}\n"
                    "hosts: {a.test: 10.1.2.3}\n"
                    "secrets: {key: {file: key, env: KEY}, web: {from_env: W, route: {url: 'https://a.test', header: "
                    "X, env: URL}}}\n"
                    "callers: [{name: ci, uid: 1001, roles: [a]}]\noci: [{match: {namespace: 'x-*'}, role: a}]\n");
    cr_assert(policy, "%s", err.message);
    expect_text(policy->classes[0].path, "/conf/bin/runsc");
    expect_text(policy->roles[0].mounts.items[0].path, "/d");
    cr_assert(policy->classes[0].overhead_memory == 40 << 20 && policy->classes[0].overhead_cpus == 250);
    cr_assert_eq(policy->warnings.count, 0);
}

Test(policy, a_tier_with_a_weaker_stand_in_gets_a_warning)
{
    cr_assert_eq(read_policy("tiers: [{name: t, runtime_classes: [runc, gvisor]}]")->warnings.count, 0);
    cr_assert_eq(read_policy("tiers: [{name: t, runtime_classes: [gvisor, runc]}]")->warnings.count, 1);
}

Test(policy, each_mistake_is_named_with_its_line)
{
    static const char *const mistakes[][2] = {
        {"", "a policy is a mapping"},
        {"version: 2", "line 1: version"},
        {"\nrole: {}", "line 2: role: unknown field; did you mean \"roles\"?"},
        {"roles:\n\ta: 1", "line 2: not valid YAML: the line is indented with a tab"},
        {"roles: {a: [}", "line 1: not valid YAML"},
        {"roles:\n  a: {tier: vm}\n  a: {tier: container}", "line 3: the key \"a\" is given twice"},
        {"roles: {}\n---\nroles: {}", "line 3: there is a second document"},
        {"roles: &loop {a: *loop}", "inside what it refers to"},
        {"roles: {[a]: b}", "plain text"},
        {"roles:\n  a:", "line 2: roles.a.tier: a value is required"},
        {"roles:\n  a:\n    tier: hardend",
         "line 3: roles.a.tier: unknown tier \"hardend\"; did you mean \"hardened\"?"},
        {"roles: {My_Role: {tier: vm}}", "DNS label"},
        {"default_role: coder", "unknown role \"coder\""},
        {"runtime_classes: {a: {backend: runcs}}", "did you mean"},
        {"runtime_classes: {a: {backend: runsc, args: [-network=host]}}", "args[0]"},
        {"runtime_classes: {a: {backend: runc, config: x.toml}}", "config"},
        {"tiers: []", "at least one tier"},
        {"tiers:\n- name: a\n  runtime_classes: [gvsior]", "line 3: tiers[0].runtime_classes[0]"},
        {"tiers: [{name: a, runtime_classes: [runc]}, {name: a, runtime_classes: [crun]}]", "already a tier"},
        {"limits:\n  memory: 8Gi", "line 2: limits.memory: 8Gi is above the maximum of 4Gi"},
        {"roles: {a: {tier: vm, limits: {pids: 9}, max_limits: {pids: 8}}}", "roles.a.limits.pids"},
        {"seccomp: stirct", "did you mean \"strict\"?"},
        {"seccomp: strict\nroles: {a: {tier: vm, network: ['a.test:1']}}", "line 2: roles.a.network"},
        {"roles: {a: {tier: vm, network: [*.a.test:1]}}", "line 1"},
        {"roles: {a: {tier: vm, secrets: [key]}}", "unknown secret"},
        {"roles: {a: {tier: vm, mounts: [{source: /a, path: /}]}}", "overlaps"},
        {"roles: {a: {tier: vm, mounts: [{source: /a, path: //.runtier/./init}]}}", "overlaps"},
        {"roles: {a: {tier: vm, mounts: [{source: /a, path: /d/../proc}]}}", "plain absolute path"},
        {"roles: {a: {tier: vm, mounts: [{source: /a, path: /d}, {source: /b, path: /d/e}]}}", "overlaps the mount"},
        {"roles: {a: {tier: vm, mounts: [{source: /a, path: /d, writable: true}]}}", "writable: unknown field"},
        {"escalate: [{when: {}, tier: vm}]", "escalate[0].when"},
        {"escalate: [{when: {language: pyhton}, tier: vm}]", "did you mean \"python\"?"},
        {"languages: {py: {command: pypy, extension: py}}", "already means"},
        {"secrets: {a: {env: A}}", "exactly one of file and from_env"},
        {"hosts: {a.test: nowhere}", "not an IP address"},
        {"roles:\n\u00A0\u00A0a: {tier: vm}", "line 2: there is a non-breaking space"},
        {"roles:\n  a:\n    tier:\u00A0vm", "line 3: there is a non-breaking space"},
        {"version:\u00A01\nroles: {}", "line 1: there is a non-breaking space"},
        {"version: 1\nroles: {}\n\u00A0\nhosts: {}", "line 3: not valid YAML: there is a non-breaking space"},
        {"{\"roles\":\u00A0{}}", "non-breaking space"},
        {"```yaml\nroles: {}\n```\n", "line 1: not valid YAML: this is a Markdown code fence"},
        {"~~~yaml\nroles: {}\n~~~\n", "line 1: not valid YAML: this is a Markdown code fence"},
        {"roles: {}\n```\n", "line 2: not valid YAML: this is a Markdown code fence"},
        {"roles:\n  a:\n    tier: vm,", "line 3: roles.a.tier: the value has a trailing comma"},
        {"roles:\n  a: {tier: vm},\n  b: {tier: vm}", "line 2: not valid YAML: there is a trailing comma"},
        {"secrets:\n  a:\n    env: A\n    file: a,", "line 4: secrets.a.file: the value has a trailing comma"},
        {"x-a: &a [a]\nroles: {a: {tier: vm, images: [<<: *a]}}", "write \"- *ANCHOR\""},
        {"// ours\n{\n\"roles\": {}}\n", "line 1: not valid YAML: a comment cannot begin with //"},
        {"server: {retention: {audit: 365}}", "server.retention.audit: give it a unit"},
        {"include: more.yaml", "line 1: include"},
        {"secrets: {s: {file: s, env: S}}\nroles: {a: {tier: vm, secrets: [s], env: {S: 1}}}", "both set S"},
        {"callers: [{name: a, uid: 1, roles: [b]}]", "unknown role"},
        {"callers: [{name: a, service_account: coder}]", "NAMESPACE/NAME"},
        {"callers: [{name: a, service_account: a/b, uid: 1}]", "exactly one of"},
        {"callers: [{name: a, service_account: a/b}, {name: b, service_account: a/b}]", "make them one"},
        {"callers: [{name: a, token_sha256: []}]", "cannot be empty"},
        {"callers: [{name: a, token_sha256: [" DIGEST_A ", sesame]}]", "token_sha256[1]: give the token's SHA-256"},
        {"callers: [{name: a, token_sha256: " DIGEST_A "}, {name: b, token_sha256: [" DIGEST_B ", " DIGEST_A "]}]",
         "the caller a has the same"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        cr_assert_null(read_policy(mistakes[i][0]), "%s", mistakes[i][0]);
        cr_assert_eq(err.code, ERROR_INVALID_POLICY);
        expect_contains(err.message, mistakes[i][1]);
        expect_contains(err.message, "/conf/p.yaml");
    }
}

Test(policy, aliases_cannot_blow_up)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add(&text, "a0: &a0 [x, x]\n");
    for (int i = 1; i < 30; i++)
        buffer_format(&text, "a%d: &a%d [*a%d, *a%d]\n", i, i, i - 1, i - 1);
    cr_assert_null(read_policy(text.data));
    expect_contains(err.message, "maximum");
}

Test(policy, a_role_allows_the_ports_that_it_lists_or_else_any)
{
    const struct policy *policy =
        read_policy("roles: {any: {tier: vm}, two: {tier: vm, ports: [80, 3000]}, none: {tier: vm, ports: []}}");
    cr_assert(policy, "%s", err.message);
    cr_assert(role_check_port(&policy->roles[0], 81, &err) == 0 && role_check_port(&policy->roles[1], 3000, &err) == 0);
    cr_assert(role_check_port(&policy->roles[2], 80, &err) < 0 && role_check_port(&policy->roles[1], 81, &err) < 0);
    expect_contains(err.message, "roles.two.ports does not list 81");
    for (const char *const *ports = KEYS("[0]", "[65536]", "[http]", "[null]", "80"); *ports; ports++) {
        cr_assert_null(read_policy(FORMAT("roles: {a: {tier: vm, ports: %s}}", *ports)));
        expect_contains(err.message, "roles.a.ports");
    }
}

Test(policy, anchors_are_held_by_x_keys_and_merged_into_lists)
{
    const struct policy *policy =
        read_policy("x-pypi: &pypi ['pypi.test:443', 'files.test:443']\n"
                    "x-keys: &keys [key]\n"
                    "secrets: {key: {file: key, env: KEY}}\n"
                    "roles:\n"
                    "  x-ray: {tier: vm, network: [*pypi, 'a.test:1'], secrets: [*keys, key],\n"
                    "          description: 10\u00A0GB of scans}");
    cr_assert(policy, "%s", err.message);
    struct names network = destinations_as_names(&test_arena, &policy->roles[0].network);
    expect_text(names_join(&test_arena, &network, " "), "pypi.test:443 files.test:443 a.test:1");
    expect_text(policy->roles[0].description, "10\u00A0GB of scans");
    cr_assert_eq(policy->roles[0].secrets.count, 1);
}

Test(policy, a_time_may_be_a_sum)
{
    const struct {
        const char *text;
        uint64_t ms;
    } times[] = {
        {"7d", 604800000}, {"1m30s", 90000}, {"1h 30min", 5400000}, {"1d2h3m4.5s6ms", 93784506}, {"1e3ms", 1000}};
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        const struct policy *policy = read_policy(FORMAT("server: {queue_timeout: %s}", times[i].text));
        cr_assert(policy && policy->server.queue_timeout_ms == times[i].ms, "%s", times[i].text);
    }
    for (const char *const *text = KEYS("1m30", "30s1m", "1m1m", "1 30s", "2m -5s", "1m30x", "1ms5"); *text; text++)
        cr_assert_null(read_policy(FORMAT("server: {queue_timeout: %s}", *text)), "%s", *text);
    cr_assert_null(read_policy("server: {memory: 1Gi512Mi}"));
}

Test(policy, a_pattern_gives_a_caller_the_roles_that_it_matches)
{
    const struct policy *policy = read_policy("roles: {swe-a: {tier: vm}, swe: {tier: vm}, swe-b: {tier: vm}}\n"
                                              "callers: [{name: a, uid: 1, roles: [swe-*, swe-a, ml-*]}]");
    cr_assert(policy && policy->warnings.count == 1, "%s", err.message);
    expect_text(names_join(&test_arena, &policy->server.callers[0].roles, " "), "swe-a swe-b");
    expect_contains(policy->warnings.items[0], "line 2: callers[0].roles[2]: no role matches ml-*");
}

Test(policy, a_roles_env_lies_between_the_languages_and_the_requests)
{
    const struct plan *plan = make_plan(read_policy("languages: {a: {command: a, extension: a, env: {A: 1, B: 1}}}\n"
                                                    "roles: {r: {tier: vm, env: {B: 2, C: 2, LANG: C}}}"),
                                        "{'role': 'r', 'language': 'a', 'code': '', 'env': {'C': '3'}}");
    cr_assert(plan, "%s", err.message);
    const char *env = names_join(&test_arena, &plan->process.env, " ");
    expect_text(strstr(env, "A="), "A=1 B=2 LANG=C C=3");
    cr_assert_null(strstr(env, "UTF-8"));
}
