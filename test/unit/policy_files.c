/* Policies that include other files, and what differs between two policies. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/table.h"
#include "runtime/base/files.h"
#include "runtime/policy/policy_changes.h"
#include "test/unit/support.h"

SUITE(policy_files);

/* The wildcards in the directory's name must not be taken for a pattern. */
static const char *path_of(const char *name)
{
    return FORMAT("%s/conf[1]/%s", scratch_directory(), name);
}

static void write_file(const char *name, const char *text)
{
    cr_assert(make_directories(AT_FDCWD, path_of("teams"), 0755, &err) == 0);
    unlink(path_of(name));
    cr_assert(create_file(AT_FDCWD, path_of(name), 0644, text, strlen(text), &err) == 0, "%s", err.message);
}

static void expect_refusal(const char *part)
{
    CLEANUP(policy_free) struct policy policy = {0};
    cr_assert(policy_load(&policy, path_of("p.yaml"), backend_table, &err) < 0, "%s", part);
    cr_assert_eq(err.code, ERROR_INVALID_POLICY);
    expect_contains(err.message, part);
}

Test(policy_files, included_entries_join_the_policy_and_travel_with_it)
{
    CLEANUP(policy_free) struct policy policy = {0}, copy = {0}, edited = {0};
    AUTO_BUFFER struct buffer packed = {0};
    write_file("p.yaml", "include: ['teams/*.yaml', teams/a.yaml, '*.yaml']\nroles: {own: {tier: vm, secrets: [key]}}");
    write_file("teams/a.yaml", "x-base: &base {tier: vm, mounts: [{source: data, path: /d}]}\n"
                               "roles: {a-1: *base, a-2: *base}\nsecrets: {key: {file: ./key, env: KEY}}");
    write_file("teams/b.yaml", "{\"callers\": [{\"name\": \"b\", \"uid\": 1, \"roles\": [\"a-*\"]}]}");
    write_file("teams/empty.yaml", "# nothing yet\n");
    write_file("teams/.a.yaml", "an editor's backup");
    cr_assert(policy_load(&policy, path_of("p.yaml"), backend_table, &err) == 0, "%s", err.message);
    policy_pack(&policy, &packed);

    write_file("teams/empty.yaml", "# still nothing\n");
    cr_assert(policy_load(&edited, path_of("p.yaml"), backend_table, &err) == 0, "%s", err.message);
    cr_assert_str_neq(edited.digest.hex, policy.digest.hex);
    cr_assert(remove_tree(AT_FDCWD, path_of("teams")) == 0);
    cr_assert(policy_unpack(&copy, policy.path, &packed, backend_table, &err) == 0, "%s", err.message);
    expect_text(copy.digest.hex, policy.digest.hex);
    expect_text(names_join(&test_arena, &copy.role_names, " "), "own a-1 a-2");
    expect_text(copy.roles[2].mounts.items[0].source, path_of("teams/data"));
    expect_text(node_text(node_get(node_get(copy.tree, "secrets"), "key"), "file", ""), path_of("teams/key"));
    cr_assert(copy.file_count == 4 && copy.server.callers[0].roles.count == 2 && !node_get(copy.tree, "include"));
}

Test(policy_files, a_mistake_is_named_with_its_own_file_and_line)
{
    static const char *const mistakes[][2] = {
        {"roles:\n  a:\n    tier: none", "teams/a.yaml, line 3: roles.a.tier"},
        {"roles: [", "teams/a.yaml, line 2: not valid YAML"},
        {"\nroles: {own: {tier: vm}}", "teams/a.yaml, line 2: roles.own: "},
        {"roles: {own: {tier: vm}}", "/p.yaml, line 2, has this name too"},
        {"hosts: {A.test: 10.0.0.2}", "has this name too"},
        {"callers: [{name: c, uid: 2}]", "teams/a.yaml, line 1: callers[1]: the caller c has the same name"},
        {"max_limits: {memory: 1Ti}", "teams/a.yaml, line 1: max_limits: an included file has only"},
        {"include: [b.yaml]", "an included file has only"},
        {"version: 2", "teams/a.yaml, line 1: version"},
        {"- a", "teams/a.yaml: expected an object"},
    };
    write_file("p.yaml", "include: teams/*.yaml\nroles: {own: {tier: vm}}\nhosts: {a.test: 10.0.0.1}\n"
                         "callers: [{name: c, uid: 1}]");
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        write_file("teams/a.yaml", mistakes[i][0]);
        expect_refusal(mistakes[i][1]);
    }
}

Test(policy_files, what_is_missing_or_writable_by_others_is_refused)
{
    write_file("p.yaml", "include: [absent.yaml]");
    expect_refusal("line 1: include[0]: cannot read");
    write_file("p.yaml", "include: [absent/*.yaml]");
    expect_refusal("cannot list");
    write_file("p.yaml", "include: [teams]");
    expect_refusal("is not a file");
    write_file("p.yaml", "include: [teams/*.yaml]");
    chmod(path_of("teams"), 01777);
    expect_refusal("another user can write to");
    chmod(path_of("teams"), 0755);
    write_file("teams/a.yaml", "");
    chmod(path_of("teams/a.yaml"), 0666);
    expect_refusal(FORMAT("another user can write to %s", path_of("teams/a.yaml")));
}

static const char *weaker_changes(const char *old_text, const char *new_text)
{
    const struct policy *old = read_policy(old_text), *new = read_policy(new_text);
    cr_assert(old && new, "%s", err.message);
    struct policy_changes changes = policy_compare(&test_arena, old, new);
    const char *text = "";
    cr_assert(changes.count, "%s", new_text);
    for (size_t i = 0; i < changes.count; i++)
        if (changes.items[i].is_weaker)
            text = FORMAT("%s%s: %s", text, changes.items[i].subject, changes.items[i].text);
    return text;
}

#define ROLE(keys) "roles: {r: {tier: hardened, " keys "}}\n"
#define WITH_SECRET(keys) ROLE("secrets: [s]") "secrets: {s: {file: s, " keys "}}\n"
#define CALLER(keys) "callers: [{name: c, uid: 1, " keys "}]"
#define SHARED(quota) \
    ROLE("") \
    "server: {concurrency: 8}\ncallers: [{name: b, uid: 2, roles: [r]}, {name: c, uid: 1, roles: [r], quota: {" quota \
    "}}]"
#define WITH_ROUTE(keys) WITH_SECRET("route: {env: S, url: 'https://a.test', " keys "}")
#define NETWORKED ROLE("network: ['*.a.test:1']")

Test(policy_files, each_loosening_is_weaker_and_its_reverse_is_not)
{
    static const char *const changes[][3] = {
        {ROLE(""), "roles: {r: {tier: container}}", "roles.r: tier goes from hardened (runsc) to container (runc)"},
        {ROLE(""), ROLE("") "tiers: [{name: hardened, runtime_classes: [gvisor, crun]}]", "to hardened (crun)"},
        {ROLE("") "escalate: [{when: {language: [sh, bash]}, tier: vm}]",
         ROLE("") "escalate: [{when: {language: sh}, tier: vm}]",
         "escalate[0] raised to vm (kata) may run on hardened"},
        {ROLE(""), ROLE("") "max_limits: {memory: 8Gi}", "max_limits.memory goes from 4Gi to 8Gi"},
        {ROLE("max_limits: {cpu_time: 1s}"), ROLE(""), "max_limits.cpu_time goes from 1s to none"},
        {ROLE("seccomp: strict"), ROLE(""), "seccomp goes from strict to default"},
        {ROLE("seccomp: ./a.json"), ROLE(""), "loses the profile"},
        {ROLE("network: ['b.a.test:1']"), NETWORKED, "network gains *.a.test:1"},
        {NETWORKED, NETWORKED "hosts: {b.a.test: 10.0.0.1}", "b.a.test now leads to 10.0.0.1"},
        {NETWORKED "egress: {proxy: 'http://p.test'}", NETWORKED, "no longer go through a proxy"},
        {ROLE(""), WITH_SECRET("env: S"), "secrets gains s"},
        {WITH_SECRET("env: S"), WITH_SECRET("env: S, mask: false"), "no longer masked"},
        {WITH_ROUTE(""), WITH_SECRET("env: S"), "instead of a route"},
        {WITH_ROUTE("paths: [/a/b]"), WITH_ROUTE("paths: [/a]"), "more methods or paths"},
        {WITH_ROUTE("methods: [GET]"), WITH_ROUTE(""), "more methods or paths"},
        {ROLE(""), ROLE("mounts: [{source: /srv, path: /d}]"), "mounts gains /srv"},
        {ROLE(""), ROLE("images: ['*']"), "images gains *"},
        {ROLE("image: a"), ROLE("image: a, writable_root: true"), "writable"},
        {ROLE(""), ROLE("user: root"), "user goes from agent to root"},
        {ROLE("ports: [80]"), ROLE("ports: [80, 81]"), "ports gains 81"},
        {ROLE("ports: []"), ROLE(""), "ports allows any"},
        {ROLE("approval: terminal"), ROLE(""), "no longer needs approval"},
        {ROLE("keep: [code]"), ROLE(""), "no longer kept"},
        {ROLE("shared_batches: false"), ROLE(""), "may share a sandbox"},
        {"server: {retention: {audit: 7d}}", "server: {retention: {audit: 1d}}", "older than 1d gets deleted"},
        {ROLE("workspace: memory"), ROLE(""), "go to disk"},
        {ROLE(""), ROLE("") "default_role: r", "names no role now gets r"},
        {"callers: [{name: c, uid: 1, roles: ['*']}]", ROLE("") "callers: [{name: c, uid: 1, roles: ['*']}]",
         "callers.c: gains the role r"},
        {CALLER("quota: {memory: 1Gi}"), CALLER("quota: {memory: 2Gi}"), "quota.memory goes from 1Gi to 2Gi"},
        {CALLER("quota: {concurrency: 2}"), CALLER("quota: {concurrency: 3}"), "quota.concurrency goes from 2 to 3"},
        {CALLER("quota: {sessions: 2}"), CALLER(""), "loses its quota.sessions of 2"},
        {CALLER("quota: {storage: 1Gi}"), CALLER("quota: {}"), "loses its quota.storage of 1Gi"},
        {CALLER(""), CALLER("metrics: true"), "every caller's metrics"},
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        expect_contains(weaker_changes(changes[i][0], changes[i][1]), changes[i][2]);
        expect_text(weaker_changes(changes[i][1], changes[i][0]), "");
    }
    expect_contains(weaker_changes(SHARED(""), SHARED("concurrency: 7")),
                    "quota.concurrency of 7 is above the default");
    expect_text(weaker_changes(SHARED(""), SHARED("concurrency: 6")), "");
}
