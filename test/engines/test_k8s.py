"""A one-node cluster of real etcd, kube-apiserver, kubelet and containerd, set up with what runtier prints."""

import json
import unittest
from pathlib import Path
from typing import Any

from cluster import KUBECONFIG, kubectl, runsc_takes_a_veth, start_control_plane, start_node
from support import GVISOR_KERNEL_TEST, IMAGE, decisions, leftovers, put, run, wait_for

POLICY = """
runtime_classes:
  runc: {backend: runc}
  gvisor: {backend: runsc, overhead: {memory: 64Mi, cpu: 10m}, scheduling: {nodeSelector: {gvisor: true}}}
  kata: {backend: kata, start_timeout: 5m, overhead: {memory: 320Mi}}
roles: {planner: {tier: container}, coder: {tier: hardened}, untrusted: {tier: vm}}
default_role: planner
oci: [{match: {namespace: "agents-*"}, role: coder}]
"""


def setUpModule() -> None:
    put("/etc/runtier/policy.yaml", POLICY)
    start_control_plane()
    start_node("node", 1, labels="gvisor=true")
    kubectl("apply", "-f", "-", stdin=run("runtier", "k8s", "manifests").stdout)
    for namespace in ("web", "agents-1"):
        kubectl("create", "namespace", namespace)


def container(name: str, script: str, **more: object) -> dict[str, object]:
    limits = {"limits": {"memory": "128Mi", "cpu": "200m"}}
    return {
        "name": name,
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script],
        "resources": limits,
        **more,
    }


class Pod:
    def __init__(self, namespace: str, name: str, annotations: dict[str, str] | None = None, **spec: object) -> None:
        self.name, self.scope = name, f"--namespace={namespace}"
        usual = {"nodeName": "node", "restartPolicy": "Never", "runtimeClassName": "runtier"}
        usual_security = {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
        metadata = {"name": name, "annotations": annotations or {}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": usual | usual_security | spec}
        kubectl(self.scope, "create", "-f", "-", stdin=json.dumps(pod))

    def get(self) -> Any:
        return json.loads(kubectl(self.scope, "get", "pod", self.name, "-o", "json"))

    def await_phase(self, phase: str) -> None:
        try:
            wait_for(f"the phase {phase}", lambda: self.get()["status"]["phase"] == phase)
        except AssertionError as error:
            raise AssertionError(kubectl(self.scope, "describe", "pod", self.name)) from error

    def logs(self, name: str) -> str:
        return kubectl(self.scope, "logs", self.name, "-c", name)


class Cluster(unittest.TestCase):
    def tearDown(self) -> None:
        kubectl("delete", "pods", "--all", "--all-namespaces")
        wait_for("every container to go", lambda: not leftovers())

    def test_namespace_class_and_annotation_choose_the_kernel(self) -> None:
        main = [container("main", GVISOR_KERNEL_TEST)]
        pods = [
            (Pod("web", "plain", containers=main), "linux"),
            (Pod("agents-1", "by-namespace", containers=main), "gvisor"),
            (Pod("agents-1", "not-lowered", containers=main, runtimeClassName="runtier-planner"), "gvisor"),
            (Pod("web", "by-annotation", {"io.runtier.tier": "hardened"}, containers=main), "gvisor"),
            (Pod("web", "by-class", containers=main, runtimeClassName="runtier-coder"), "gvisor"),
        ]
        for pod, kernel in pods:
            pod.await_phase("Succeeded")
            self.assertEqual(pod.logs("main"), f"{kernel}\n", pod.name)
        spec = pods[-1][0].get()["spec"]
        self.assertEqual(
            (spec["overhead"], spec["nodeSelector"]), ({"cpu": "10m", "memory": "64Mi"}, {"gvisor": "true"})
        )

    def test_a_gvisor_pod_with_an_init_container_and_two_more(self) -> None:
        shared = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
        pod = Pod(
            "agents-1",
            "several",
            volumes=[{"name": "shared", "emptyDir": {}}],
            initContainers=[container("first", "echo prepared >/shared/file; echo initialised", **shared)],
            containers=[
                container(
                    "server", "nc -ll -p 8000 -e cat /shared/file & until [ -e /tmp/end ]; do sleep 0.2; done", **shared
                ),
                container("client", "until nc 127.0.0.1 8000 2>/dev/null; do sleep 0.2; done; exit 42"),
            ],
        )

        def exit_codes() -> dict[str, int]:
            statuses = pod.get()["status"].get("containerStatuses", [])
            return {
                one["name"]: one["state"]["terminated"]["exitCode"] for one in statuses if "terminated" in one["state"]
            }

        pod.await_phase("Running")
        self.assertEqual(wait_for("the client's end", exit_codes), {"client": 42})
        self.assertEqual((pod.logs("first"), pod.logs("client")), ("initialised\n", "prepared\n"))
        enter = ["kubectl", f"--kubeconfig={KUBECONFIG}", pod.scope, "exec", "-i", pod.name, "-c", "server", "--"]
        done = run(*enter, "sh", "-c", f"cat; {GVISOR_KERNEL_TEST}; exit 3", stdin="input\n", check=False)
        self.assertEqual((done.returncode, done.stdout), (3, "input\ngvisor\n"), done.stderr)
        run(*enter, "touch", "/tmp/end", check=False)
        pod.await_phase("Failed")
        self.assertEqual(exit_codes(), {"client": 42, "server": 0})

    def test_a_running_gvisor_pod_is_deleted_gracefully(self) -> None:
        script = "trap 'exit 0' TERM; echo ready; sleep 3600 & wait"
        pod = Pod("agents-1", "running", containers=[container("main", script)], terminationGracePeriodSeconds=3600)
        pod.await_phase("Running")
        wait_for("its trap", lambda: pod.logs("main"))
        kubectl(pod.scope, "delete", "pod", pod.name)

    def test_the_host_network_is_refused_with_the_reason(self) -> None:
        pod = Pod("agents-1", "refused", containers=[container("main", "true")], hostNetwork=True)
        wait_for("the refusal", lambda: "add host_network to" in kubectl(pod.scope, "get", "events"))
        self.assertEqual(decisions()[-1]["decision"], "refused")

    def test_a_gvisor_pod_has_its_network(self) -> None:
        if not runsc_takes_a_veth():
            self.skipTest("this runsc takes no veth on this kernel; use release 20240807 or later, or make test-k8s-vm")
        pod = Pod(
            "agents-1", "served", containers=[container("main", "trap exit TERM; nc -ll -p 8000 -e echo served & wait")]
        )
        pod.await_phase("Running")
        address = pod.get()["status"]["podIP"]
        wait_for(
            "an answer", lambda: run("busybox", "nc", "-w", "5", address, "8000", check=False).stdout == "served\n"
        )

    @unittest.skipUnless(Path("/opt/kata").exists() and Path("/dev/vhost-vsock").exists(), "Kata is not installed")
    def test_a_kata_pod_has_its_own_kernel_a_volume_a_network_and_exec(self) -> None:
        """One pod does it all, since an emulated VM is slow to start."""
        boot_id = "/proc/sys/kernel/random/boot_id"
        shared = {
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
            "resources": {"limits": {"memory": "128Mi", "cpu": "1"}},
        }
        serve = "trap exit TERM; nc -ll -p 8000 -e cat /shared/file & wait"
        pod = Pod(
            "web",
            "in-a-vm",
            runtimeClassName="runtier-untrusted",
            terminationGracePeriodSeconds=3600,
            volumes=[{"name": "shared", "emptyDir": {}}],
            initContainers=[container("first", f"tee /shared/file <{boot_id}", **shared)],
            containers=[container("server", serve, **shared)],
        )
        pod.await_phase("Running")
        guest = pod.logs("first")
        self.assertRegex(guest, r"^[-0-9a-f]{36}\n$")
        self.assertNotEqual(guest, Path(boot_id).read_text())

        enter = ["kubectl", f"--kubeconfig={KUBECONFIG}", pod.scope, "exec", "-i", pod.name, "-c", "server", "--"]
        done = run(*enter, "sh", "-c", f"cat; cat {boot_id}; exit 3", stdin="input\n", check=False)
        self.assertEqual((done.returncode, done.stdout), (3, f"input\n{guest}"), done.stderr)
        if runsc_takes_a_veth():
            address = pod.get()["status"]["podIP"]
            wait_for("an answer", lambda: run("busybox", "nc", "-w", "5", address, "8000", check=False).stdout == guest)

    def test_import_reads_what_kubectl_prints(self) -> None:
        listed = kubectl("get", "runtimeclass", "-o", "yaml")
        imported = run("runtier", "k8s", "import", "-", "--json", "--map", "runtier-coder=runsc", stdin=listed).stdout
        self.assertEqual(json.loads(imported)["runtime_classes"]["runtier-coder"]["overhead"]["memory"], "64Mi")
