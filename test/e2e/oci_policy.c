/* What the policy decides for an engine's container, and what the container then gets. */
#include <sched.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "test/e2e/containers.h"

SUITE(oci_policy);

#define RULES "oci: [{match: {namespace: 'agents-*'}, role: high}, {match: {image: '*/risky:*'}, role: high}]"
#define DENY_MKDIR \
    "'seccomp': {'defaultAction': 'SCMP_ACT_ALLOW', 'syscalls': [{'names': ['mkdir', 'mkdirat'], " \
    "'action': 'SCMP_ACT_ERRNO', 'errnoRet': 28}]}"

static void expect_kernel(struct outcome outcome, bool of_host)
{
    struct utsname host;
    cr_assert(uname(&host) == 0 && outcome.exit_code == 0, "%s", outcome.err);
    cr_assert_eq(strcmp(outcome.out, FORMAT("%s\n", host.release)) == 0, of_host, "the kernel is %s", outcome.out);
}

static const char *of_pod(const char *type, const char *sandbox, const char *more)
{
    return FORMAT("'annotations': {'io.kubernetes.cri.container-type': '%s', 'io.kubernetes.cri.sandbox-id': '%s'%s}",
                  type, sandbox, more);
}

Test(oci_policy, the_name_the_namespace_and_the_author_choose_the_kernel)
{
    use_role("low", "", RULES);
    expect_kernel(run_container("uname -r", ""), true);
    expect_kernel(run_container("uname -r", "'annotations': {'io.runtier.tier': 'high'}"), false);
    expect_kernel(
        run_container("uname -r",
                      "'annotations': {'io.kubernetes.cri.sandbox-namespace': 'agents-1', 'io.runtier.tier': 'low', "
                      "'io.kubernetes.cri.sandbox-name': 'web-0'}"),
        false);
    struct outcome decision = last_decision();
    expect_text(at(decision, "id"), unique_id("once"));
    expect_text(at(decision, "rule"), "oci[0]");
    expect_text(at(decision, "namespace"), "agents-1");
    expect_text(at(decision, "pod"), "web-0");
    expect_text(at(decision, "backend"), "runsc");

    cr_assert(symlink(oci_path, "runtier-oci-high") == 0 && symlink(oci_path, "runtier-oci-hihg") == 0);
    oci_path = "./runtier-oci-high";
    expect_kernel(run_container("uname -r", ""), false);
    oci_path = "./runtier-oci-hihg";
    expect_failure(run_container("uname -r", ""), "no such role");
    cr_assert_eq(RUNTIER("audit", "verify").exit_code, 0);
    expect_no_container();
}

Test(oci_policy, nothing_runs_without_its_tier_or_its_record)
{
    use_role("high", "path: /nowhere/runsc", "");
    expect_failure(run_container("echo ran", ""), "there is no program /nowhere/runsc");
    expect_text(at(last_decision(), "error.code"), "tier_unavailable");
    use_role("low", "", "");
    cr_assert(unlink("state/audit.jsonl") == 0 && mkdir("state/audit.jsonl", 0700) == 0);
    expect_failure(run_container("echo ran", ""), "cannot write the audit log");
    expect_no_container();
}

Test(oci_policy, a_class_that_turns_out_to_share_the_kernel_runs_nothing)
{
    use_role("low", "", "");
    put_file("policy.yaml", "runtime_classes: {kata: {backend: kata, path: containerd-shim-runc-v2}}\nroles: {r: "
                            "{tier: vm}}\ndefault_role: r");
    struct outcome outcome = run_container("echo ran", "");
    expect_failure(outcome, "shares the host's kernel");
    expect_text(outcome.out, "");
    expect_no_container();
}

Test(oci_policy, what_would_weaken_or_be_dropped_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"'process': {'capabilities': {'bounding': ['CAP_SYS_ADMIN']}}",
         "privileged to runtime_classes.high.oci.allow"},
        {"'linux': {'resources': {'devices': [{'allow': true, 'access': 'rwm'}]}}", "add privileged"},
        {"'linux': {'namespaces': [{'type': 'pid'}, {'type': 'ipc'}, {'type': 'uts'}, {'type': 'mount'}]}",
         "host_network"},
        {"'linux': {'namespaces': [{'type': 'network'}, {'type': 'pid', 'path': '/proc/self/ns/pid'}]}", "host_pid"},
        {"'linux': {'maskedPaths': ['/proc/kcore', '/proc/../bin']}", "path_masks to runtime_classes.high.oci.accept"},
        {"'linux': {'sysctl': {'kernel.shmmax': '1'}}", "the sysctl kernel.shmmax"},
        {"'linux': {'devices': [{'path': '/dev/fuse', 'type': 'c', 'major': 10, 'minor': 229}]}",
         "the device /dev/fuse"},
        {"'process': {'apparmorProfile': 'mine'}", "the AppArmor profile mine"},
        {"'hooks': {'startContainer': [{'path': '/bin/true'}]}", "container_hooks"},
        {"'annotations': {'io.runtier.tier': 'hihg'}", "unknown tier"},
    };
    use_role("high", "", "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_failure(run_container("", cases[i][0]), cases[i][1]);
        expect_contains(at(last_decision(), "error.message"), cases[i][1]);
    }
    const char *both =
        "'process': {'capabilities': {'bounding': ['CAP_SYS_ADMIN']}}, 'linux': {'sysctl': {'kernel.shmmax': '1'}}";
    use_role("high", "oci: {allow: [privileged], accept: [sysctls]}", "");
    expect_kernel(run_container("uname -r", both), false);
    expect_text(at(last_decision(), "host_access.0"), "privileged");
    expect_text(at(last_decision(), "differences.0"), "sysctls");
    expect_failure(run_container("", "'linux': {'maskedPaths': ['/proc/kcore']}"), "proc_masks");
    use_role("low", "", "");
    expect_kernel(run_container("uname -r", both), true);
    expect_no_container();
}

Test(oci_policy, annotations_that_steer_a_runtime_are_dropped_unless_allowed)
{
    /* runsc refuses to start when it is given this one. */
    const char *steering =
        "'annotations': {'dev.gvisor.flag.no-such-flag': '1', 'run.oci.handler': 'x', 'own': 'kept'}";
    use_role("high", "", "");
    expect_kernel(run_container("uname -r", steering), false);
    expect_text(at(last_decision(), "dropped_annotations.0"), "dev.gvisor.flag.no-such-flag");
    use_role("high", "oci: {annotations: ['dev.gvisor.flag.*']}", "");
    expect_failure(run_container("uname -r", steering), "no-such-flag");

    use_role("low", "", "");
    const char *id = unique_id("c");
    write_container(id, "", steering);
    const char *before = get_file(FORMAT("%s/config.json", id));
    DETACH("create", "-b", id, id);
    struct outcome state = OCI("state", id);
    expect_lacks(state.out, "run.oci");
    expect_text(at(state, "annotations.own"), "kept");
    expect_text(at(state, "bundle"), FORMAT("%s/%s", scratch, id));
    expect_text(get_file(FORMAT("%s/config.json", id)), before);
    cr_assert_eq(OCI("delete", id).exit_code, 0);
    expect_no_container();
}

ON_EACH_ROLE(oci_policy, the_bundle_keeps_its_meaning_in_every_process)
{
    const char *id = unique_id("c");
    const char *script = "mkdir /tmp/d 2>&1; umask; ulimit -n";
    const char *expected = "mkdir: can't create directory '/tmp/d': No space left on device\n0077\n99\n";
    write_container(id, FORMAT("%s; echo ready; sleep 600", script),
                    "'linux': {" DENY_MKDIR "}, 'process': {'user': {'umask': 63}, 'rlimits': [{'type': "
                    "'RLIMIT_NOFILE', 'soft': 99, 'hard': 99}]}");
    struct process container = DETACH("run", "-d", "-b", id, id);
    await_output(container, expected);
    expect_contains(OCI("exec", id, "sh", "-c", script).out, "No space left on device");
    struct outcome allowed = RUNTIER("audit", "list", "--rows", "--last", "1");
    expect_text(FORMAT("%s %s %s", at(allowed, "0.event"), at(allowed, "0.status"), at(allowed, "0.command")),
                "exec allowed sh");
    if (strcmp(role, "low") != 0) {
        expect_failure(OCI("exec", "--cap", "CAP_SYS_ADMIN", id, "id"), "privileged capability CAP_SYS_ADMIN");
        expect_text(at(last_decision(), "oci"), "exec");
        for (const char *const *flag = KEYS("--apparmor", "--process-label", "--cgroup"); *flag; flag++)
            expect_failure(OCI("exec", *flag, "other", id, "id"), FORMAT("cannot honour %s", *flag));
    }
    cr_assert_eq(OCI("delete", "--force", id).exit_code, 0);
}

Test(oci_policy, the_pids_limit_on_gvisor_counts_the_containers_own_processes)
{
    use_role("high", "", "");
    struct outcome outcome = run_container("i=1; while :; do echo $i; sleep 600 & i=$((i + 1)); done",
                                           "'linux': {'resources': {'pids': {'limit': 10}}}");
    expect_text(outcome.out, "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
    expect_contains(outcome.err, "Resource temporarily unavailable");
    expect_no_container();
}

Test(oci_policy, a_gvisor_pod_gets_its_network_or_says_why_not)
{
    const char *pod = unique_id("pod"), *member = unique_id("member");
    use_role("high", "", "");
    require_program("ip");
    cr_assert(unshare(CLONE_NEWNET) == 0);
    write_container(pod, "sleep 600", of_pod("sandbox", pod, ""));
    DETACH("create", "-b", pod, "--pid-file", "pid", pod);
    /* This reaches the container as engines do, through the pid that they were given. */
    const char *wiring =
        "ip link add outer type veth peer name eth0 netns $0 && ip address add 10.9.0.1/24 dev outer && "
        "ip link set outer up && nsenter -n -t $0 ip address add 10.9.0.2/24 dev eth0 && "
        "nsenter -n -t $0 ip link set eth0 up";
    cr_assert_eq(run_with_input("", KEYS("sh", "-c", wiring, get_file("pid"))).exit_code, 0);
    struct outcome started = OCI("start", pod);
    if (started.exit_code != 0 && exists("/proc/sys/net/core/rmem_default")) {
        expect_failure(started, "install release 20240807");
    } else {
        write_container(member, "nc -ll -p 8000 -e sh -c 'echo served'", of_pod("container", pod, ""));
        DETACH("run", "-d", "-b", member, member);
        const char *ask = "for try in $(seq 300); do busybox nc -w 5 10.9.0.2 8000 && break; sleep 0.2; done";
        expect_text(run_with_input("", KEYS("sh", "-c", ask)).out, "served\n");
        cr_assert_eq(OCI("delete", "--force", member).exit_code, 0);
    }
    cr_assert_eq(OCI("delete", "--force", pod).exit_code, 0);
    expect_no_container();
}

ON_EACH_ROLE(oci_policy, a_pods_containers_follow_its_sandbox_and_end_by_themselves)
{
    const char *pod = unique_id("pod"), *member = unique_id("pod-member");
    bool on_gvisor = strcmp(role, "high") == 0;
    const char *raised = FORMAT(", 'io.runtier.tier': '%s'", role);
    use_role("low", "", RULES);
    write_container(pod, "sleep 600", of_pod("sandbox", pod, raised));
    DETACH("run", "-d", "-b", pod, pod);
    expect_kernel(run_container("uname -r", of_pod("container", pod, "")), !on_gvisor);
    expect_text(at(last_decision(), "rule"), "its pod's sandbox");
    cr_assert_eq(run_container("exit 42", of_pod("container", pod, "")).exit_code, 42);
    expect_text(at(OCI("state", pod), "status"), "running");
    if (!on_gvisor)
        expect_failure(
            run_container("", of_pod("container", pod, ", 'io.kubernetes.cri.image-name': 'r.test/risky:1'")),
            "it needs the tier high");

    /* An engine that has lost track may delete them in any order. */
    write_container(member, "sleep 600", of_pod("container", pod, ""));
    DETACH("run", "-d", "-b", member, member);
    cr_assert_eq(OCI("delete", "--force", pod).exit_code, 0);
    struct outcome deleted = OCI("delete", "--force", member);
    cr_assert_eq(deleted.exit_code, 0, "%s", deleted.err);
    expect_failure(run_container("", of_pod("container", pod, ", 'io.runtier.tier': 'high'")), "no running sandbox");
}
