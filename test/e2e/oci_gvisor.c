/* Where releases of gVisor differ from one another, or would differ from runc. `make test-newest` runs these too. */
#include <sys/stat.h>
#include <unistd.h>

#include "test/e2e/containers.h"

SUITE(oci_gvisor);

#define WAITING "echo ready; exec sleep 600"

static bool runsc_has(const char *verb)
{
    return strstr(run_with_input("", KEYS(require_program("runsc"), "help")).out, FORMAT("\t%s ", verb)) != NULL;
}

ON_EACH_ROLE(oci_gvisor, writes_to_the_root_reach_it_and_last)
{
    const char *writable = "'root': {'readonly': false}, 'mounts': [{'destination': '/proc', 'type': 'proc', 'source': "
                           "'proc'}, {'destination': '/dev', 'type': 'tmpfs', 'source': 'tmpfs'}]";
    put_file("rootfs/old", "old\n");
    cr_assert(mkdir("rootfs/tmp", 01777) == 0);
    struct outcome wrote = run_container("echo a >/new && echo b >/tmp/new && busybox rm /old", writable);
    cr_assert_eq(wrote.exit_code, 0, "%s", wrote.err);
    expect_text(get_file("rootfs/new"), "a\n");
    expect_text(get_file("rootfs/tmp/new"), "b\n");
    cr_assert_not(exists("rootfs/old"));
    expect_text(run_container("cat /new /tmp/new", writable).out, "a\nb\n");
}

Test(oci_gvisor, the_roots_path_may_take_any_form)
{
    use_role("high", "", "");
    const char *id = unique_id("once");
    cr_assert(mkdir(id, 0755) == 0 && symlink("../rootfs", FORMAT("%s/linked", id)) == 0);
    for (const char *const *path = KEYS("../rootfs/", "./linked", FORMAT("%s//rootfs/bin/..", scratch)); *path;
         path++) {
        struct outcome outcome = run_container("echo ran", FORMAT("'root': {'path': '%s'}", *path));
        cr_assert_str_eq(outcome.out, "ran\n", "%s: %s", *path, outcome.err);
    }
    expect_no_container();
}

ON_EACH_ROLE(oci_gvisor, groups_are_listed_in_linuxs_order)
{
    const char *id = unique_id("c");
    write_container(id, "echo $(id -G) end; exec sleep 600", "'process': {'user': {'additionalGids': [5000, 7, 600]}}");
    struct process container = DETACH("run", "-d", "-b", id, id);
    expect_text(OCI("exec", id, "id", "-G").out, "0 7 600 5000\n");
    cr_assert_eq(OCI("delete", "--force", id).exit_code, 0);
    expect_text(finish(container, "", 0).out, "0 7 600 5000 end\n");
}

static const char *memory_limit(const char *cgroup)
{
    const char *second_version = FORMAT("/sys/fs/cgroup/%s/memory.max", cgroup);
    return get_file(exists(second_version) ? second_version
                                           : FORMAT("/sys/fs/cgroup/memory/%s/memory.limit_in_bytes", cgroup));
}

static void update_changes_the_limits_or_says_why_not(void)
{
    const char *id = unique_id("c");
    write_container(id, WAITING,
                    FORMAT("'linux': {'cgroupsPath': '/%s', 'resources': {'pids': {'limit': 50}, "
                           "'memory': {'limit': 209715200, 'swap': 209715200}}}",
                           id));
    await_output(DETACH("run", "-d", "-b", id, id), "ready");
    struct outcome raised = OCI("update", "--memory", "0.5g", "--memory-swap", "512MiB", id);
    if (strcmp(role, "high") == 0 && !runsc_has("update")) {
        expect_failure(raised, "this runsc has no `update`");
        expect_text(memory_limit(id), "209715200\n");
    } else {
        cr_assert_eq(raised.exit_code, 0, "%s", raised.err);
        expect_text(memory_limit(id), "536870912\n");
        /* Engines also repeat the limits that do not change. */
        struct outcome lowered = run_with_input("{\"memory\": {\"limit\": 314572800, \"swap\": 314572800}, \"pids\": "
                                                "{\"limit\": 50}}",
                                                KEYS(oci_path, "update", "-r", "-", id));
        cr_assert_eq(lowered.exit_code, 0, "%s", lowered.err);
        expect_text(memory_limit(id), "314572800\n");
    }
    expect_failure(OCI("update", "--memory", "12q", id), "invalid value for memory");
    if (strcmp(role, "high") == 0)
        expect_failure(OCI("update", "--pids-limit", "60", id), "cannot change the pids limit");
    expect_text(OCI("exec", id, "sh", "-c", "echo alive").out, "alive\n");
    cr_assert_eq(OCI("delete", "--force", id).exit_code, 0);
}
ON_ROLE(oci_gvisor, update_changes_the_limits_or_says_why_not, low)
ON_ROLE(oci_gvisor, update_changes_the_limits_or_says_why_not, high)

Test(oci_gvisor, a_members_limit_is_not_dropped_by_update_unless_accepted)
{
    use_role("high", "", "");
    const char *pod = unique_id("pod"), *member = unique_id("member");
    write_container(pod, WAITING, "'annotations': {'io.kubernetes.cri-o.ContainerType': 'sandbox'}");
    write_container(member, WAITING,
                    FORMAT("'annotations': {'io.kubernetes.cri-o.ContainerType': 'container', "
                           "'io.kubernetes.cri-o.SandboxID': '%s'}",
                           pod));
    await_output(DETACH("run", "-d", "-b", pod, pod), "ready");
    await_output(DETACH("run", "-d", "-b", member, member), "ready");
    expect_failure(OCI("update", "--memory", "100m", member), "limit the pod");
    cr_assert(OCI("delete", "--force", member).exit_code == 0 && OCI("delete", "--force", pod).exit_code == 0);
    expect_no_container();
}

Test(oci_gvisor, features_are_runscs_own_less_what_is_refused)
{
    use_role("high", "", "");
    struct outcome features = OCI("features");
    cr_assert_eq(strstr(features.out, "CAP_CHOWN") != NULL, runsc_has("features"), "%s", features.out);
    expect_lacks(features.out, "startContainer");
    expect_text(at(features, "linux.mountExtensions.idmap.enabled"), "false");
}

Test(oci_gvisor, doctor_says_whether_a_pod_with_a_network_can_start)
{
    use_role("high", "", "");
    const char *id = unique_id("c");
    write_container(id, "echo ran",
                    "'linux': {'namespaces': [{'type': 'pid'}, {'type': 'ipc'}, {'type': 'uts'}, "
                    "{'type': 'mount'}, {'type': 'network', 'path': '/run/netns/pod'}]}");
    const char *script = "mount -t tmpfs tmpfs /run && ip netns add pod && "
                         "ip link add outer type veth peer name eth0 netns pod && "
                         "ip -n pod address add 10.9.0.2/24 dev eth0 && ip -n pod link set eth0 up && "
                         "exec \"$0\" run -b \"$1\" \"$1\"";
    struct outcome pod = run_with_input("", KEYS("unshare", "--mount", "--net", "sh", "-c", script, oci_path, id));
    use_backend("runsc");
    struct outcome doctor = RUNTIER("doctor");
    cr_assert_eq(doctor.exit_code, 0, "%s", doctor.out);
    if (pod.exit_code == 0) {
        expect_lacks(doctor.out, "with a network");
    } else {
        expect_contains(pod.err, "20240807");
        expect_contains(doctor.out, "no pod or container with a network can start");
        expect_contains(doctor.out, "gvisor.dev");
    }
    expect_no_container();
}
