#include "test/e2e/containers.h"

#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/node_edit.h"

const char *role, *oci_path;

static const char PLAIN_CONFIG[] =
    "{'ociVersion': '1.0.2', 'root': {'path': '../rootfs', 'readonly': true}, 'hostname': 'test',"
    " 'process': {'cwd': '/', 'user': {'uid': 0, 'gid': 0}, 'env': ['PATH=/bin'], 'noNewPrivileges': true},"
    " 'mounts': [{'destination': '/proc', 'type': 'proc', 'source': 'proc'},"
    "  {'destination': '/dev', 'type': 'tmpfs', 'source': 'tmpfs'}, {'destination': '/tmp', 'type': 'tmpfs', 'source': "
    "'tmpfs'},"
    "  {'destination': '/dev/pts', 'type': 'devpts', 'source': 'devpts', 'options': ['newinstance', 'ptmxmode=0666']}],"
    " 'linux': {'namespaces': [{'type': 'pid'}, {'type': 'network'}, {'type': 'ipc'}, {'type': 'uts'}, {'type': "
    "'mount'}]}}";

void use_role(const char *name, const char *high_keys, const char *rest)
{
    for (const char *const *program = KEYS("runc", "runsc", "containerd-shim-runc-v2"); *program; program++)
        require_program(*program);
    require_file("/bin/busybox", "busybox-static");
    role = name;
    oci_path = FORMAT("%s-oci", runtier_path);
    put_file("policy.yaml",
             FORMAT("runtime_classes:\n  low: {backend: runc}\n  crun: {backend: crun}\n"
                    "  shim: {backend: shim, path: containerd-shim-runc-v2}\n  high: {backend: runsc, %s}\n"
                    "tiers: [{name: low, runtime_classes: [low]}, {name: crun, runtime_classes: [crun]},\n"
                    "  {name: shim, runtime_classes: [shim]}, {name: high, runtime_classes: [high]}]\n"
                    "roles: {low: {tier: low}, crun: {tier: crun}, shim: {tier: shim}, high: {tier: high}}\n"
                    "default_role: %s\n%s\n",
                    high_keys, name, rest));
    if (exists("rootfs"))
        return;
    put_file("rootfs/bin/.keep", "");
    cr_assert_eq(run_with_input("", KEYS("cp", "/bin/busybox", "rootfs/bin/")).exit_code, 0);
    for (const char *const *tool = KEYS("sh", "cat", "sleep", "uname", "mkdir", "id", "stty", "seq", "nc"); *tool;
         tool++)
        cr_assert(symlink("busybox", FORMAT("rootfs/bin/%s", *tool)) == 0);
}

const char *unique_id(const char *name)
{
    return FORMAT("%s-%s", basename(scratch), name);
}

static const struct node *parse_loosely(const char *text)
{
    AUTO_BUFFER struct buffer json = {0};
    const struct node *tree = NULL;
    struct error err;
    for (; *text; text++)
        buffer_append(&json, *text == '\'' ? "\"" : text, 1);
    cr_assert(json_parse(&test_arena, &json, &tree, &err) == 0, "%s", err.message);
    return tree;
}

static const struct node *merged(const struct node *base, const struct node *changes)
{
    if (changes->kind != NODE_MAP || !base)
        return changes;
    for (size_t i = 0; i < changes->count; i++) {
        const char *key = changes->members[i].key;
        base = node_with(&test_arena, base, key, merged(node_get(base, key), changes->members[i].value));
    }
    return base;
}

void write_container(const char *id, const char *script, const char *changes)
{
    const struct names command = names_of(KEYS("sh", "-c", script));
    const struct node *config = node_with_path(&test_arena, parse_loosely(PLAIN_CONFIG), KEYS("process", "args"),
                                               node_of_names(&test_arena, &command));
    AUTO_BUFFER struct buffer text = {0};
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    json_node(&json, NULL, merged(config, parse_loosely(FORMAT("{%s}", changes))));
    json_finish(&json);
    put_file(FORMAT("%s/config.json", id), text.data);
}

struct outcome run_container(const char *script, const char *changes)
{
    const char *id = unique_id("once");
    write_container(id, script, changes);
    return OCI("run", "--bundle", id, id);
}

struct process detach(const char *const *argv)
{
    struct process process = start_program(argv);
    siginfo_t ended;
    cr_assert(waitid(P_PID, (id_t)process.pid, &ended, WEXITED | WNOWAIT) == 0);
    if (ended.si_status != 0)
        cr_assert_fail("%s failed: %s", argv[1], finish(process, "", 0).err);
    return process;
}

void await_status(const char *id, const char *status)
{
    for (int64_t deadline = clock_now() + 120 * SECOND; strcmp(at(OCI("state", id), "status"), status) != 0;) {
        cr_assert(clock_now() < deadline, "%s never became %s", id, status);
        clock_sleep(10 * MILLISECOND);
    }
}

void expect_failure(struct outcome outcome, const char *part)
{
    cr_assert_gt(outcome.exit_code, 0, "it did not fail for lack of [%s]: %s", part, outcome.out);
    expect_contains(outcome.err, part);
}

struct outcome last_decision(void)
{
    struct outcome listed = RUNTIER("audit", "list", "--json", "--last", "1");
    listed.json = node_at(listed.json, "0");
    return listed;
}

void expect_no_container(void)
{
    cr_assert_eq(count_entries("state/containers"), 0, "left: %s",
                 run_with_input("", KEYS("find", "state/containers")).out);
}
