"""A real Kubernetes cluster inside private_host.py. Each node is a kubelet and a containerd of its own."""

import json
import re
from pathlib import Path

from support import IMAGE, WORK, daemons, engine_config, image_archive, put, run, start_daemon, succeeds

API_ADDRESS = "10.99.0.1"
API_URL = f"https://{API_ADDRESS}:6443"
AUTHORITY = WORK / "certificates/apiserver.crt"
CLIENT_AUTHORITY = WORK / "clients.crt"
KUBECONFIG = WORK / "kubeconfig"
# Each request of a service account is a line there.
API_REQUESTS = WORK / "api-requests.log"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}
# Gives a pod an address on paper only.
NO_NETWORK_PLUGIN = """#!/bin/sh
[ "$CNI_COMMAND" != ADD ] || echo '{"cniVersion": "0.4.0", "interfaces": [{"name": "eth0"}],
  "ips": [{"version": "4", "interface": 0, "address": "10.88.0.2/16"}]}'
"""


def runsc_takes_a_veth() -> bool:
    """Before this release, runsc takes any network namespace that has that sysctl for the host's."""
    release = re.search(r"20\d{6}", run("runsc", "--version").stdout)
    return not release or release[0] >= "20240807" or not Path("/proc/sys/net/core/rmem_default").exists()


def kubectl(*arguments: str, stdin: str = "") -> str:
    return run("kubectl", f"--kubeconfig={KUBECONFIG}", *arguments, stdin=stdin).stdout


def write_kubeconfig(path: Path, user: dict[str, object], **cluster: object) -> Path:
    config = {
        "clusters": [{"name": "c", "cluster": {"server": API_URL, "certificate-authority": str(AUTHORITY)} | cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    return put(path, json.dumps(config))


def start_api_server(has_controllers: bool) -> None:
    start_daemon(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--cert-dir={AUTHORITY.parent}",
        f"--advertise-address={API_ADDRESS}",
        f"--token-auth-file={WORK}/tokens.csv",
        f"--client-ca-file={CLIENT_AUTHORITY}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={WORK}/accounts.key",
        f"--service-account-signing-key-file={WORK}/accounts.key",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--kubelet-preferred-address-types=InternalIP",
        "--allow-privileged",
        f"--audit-policy-file={put(WORK / 'audit-policy.json', json.dumps(AUDIT_POLICY))}",
        f"--audit-log-path={API_REQUESTS}",
        *([] if has_controllers else ["--disable-admission-plugins=ServiceAccount"]),
        ready=succeeds("kubectl", f"--kubeconfig={KUBECONFIG}", "get", "--raw", "/readyz"),
    )


def kill_api_server() -> None:
    server = daemons[WORK / "kube-apiserver.log"]
    server.kill()
    server.wait()


def start_control_plane(has_controllers: bool = False) -> None:
    """Without the scheduler and the controller manager, a pod must name its node."""
    run("ip", "link", "add", "node0", "type", "veth", "peer", "name", "node1")
    run("ip", "address", "add", f"{API_ADDRESS}/24", "dev", "node0")
    run("ip", "link", "set", "node0", "up")
    run("ip", "link", "set", "node1", "up")
    start_daemon("etcd", f"--data-dir={WORK}/etcd", ready=succeeds("etcdctl", "endpoint", "health"))
    run("openssl", "genrsa", "-out", WORK / "accounts.key", "2048")
    run("openssl", "req", "-x509", "-key", WORK / "accounts.key", "-subj", "/CN=clients", "-out", CLIENT_AUTHORITY)
    put(WORK / "tokens.csv", "test-token,admin,admin,system:masters\n")
    write_kubeconfig(KUBECONFIG, {"token": "test-token"})
    start_api_server(has_controllers)
    if not has_controllers:
        return
    alone = [f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0"]
    start_daemon("kube-scheduler", *alone, ready=lambda: True)
    start_daemon(
        "kube-controller-manager",
        *alone,
        f"--root-ca-file={AUTHORITY}",
        f"--flex-volume-plugin-dir={WORK}/volume-plugins",
        ready=succeeds("kubectl", f"--kubeconfig={KUBECONFIG}", "get", "serviceaccount", "default"),
    )


def start_proxy(node: str) -> None:
    """The nodes share one network namespace, so one kube-proxy serves them all. It leaves conntrack alone."""
    run("ip", "route", "add", "10.96.0.0/24", "dev", "node0")
    start_daemon(
        "kube-proxy",
        f"--kubeconfig={KUBECONFIG}",
        f"--hostname-override={node}",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--oom-score-adj=0",
        ready=lambda: "10.96.0.1" in run("iptables-save").stdout,
    )


def containerd_socket(name: str) -> str:
    return f"/run/containerd-{name}/containerd.sock"


def import_image(node: str, archive: Path) -> None:
    run("ctr", "--address", containerd_socket(node), "--namespace", "k8s.io", "images", "import", archive)


def write_network(directory: Path, plugin: dict[str, object]) -> Path:
    put(
        directory / "10-test.conflist", json.dumps({"cniVersion": "0.4.0", "name": directory.name, "plugins": [plugin]})
    )
    return directory


def start_containerd(name: str, number: int) -> None:
    """The default handler is plain runc, whose pods always have a veth. The others are runtier-oci."""
    if not (WORK / "cni").exists():
        run("cp", "-r", "/usr/lib/cni", WORK / "cni")
        put(WORK / "cni/no-network", NO_NETWORK_PLUGIN).chmod(0o755)
    addresses = {"type": "host-local", "subnet": f"10.{87 + number}.0.0/16", "routes": [{"dst": "10.0.0.0/8"}]}
    with_veth = write_network(WORK / f"{name}-veth", {"type": "ptp", "ipam": addresses})
    usual = with_veth if runsc_takes_a_veth() else write_network(WORK / f"{name}-none", {"type": "no-network"})
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    handlers = re.sub(
        r"\.runtimes\.runtier[^.\n]*\]\n", rf'\g<0>cni_conf_dir = "{usual}"\n', engine_config("containerd")
    )
    config = put(
        WORK / f"containerd-{name}.toml",
        f'root = "/var/lib/containerd-{name}"\nstate = "/run/containerd-{name}"\n'
        + handlers
        + f'\n[grpc]\naddress = "{containerd_socket(name)}"\n'
        + f'[{cri}]\nsandbox_image = "{IMAGE}"\nrestrict_oom_score_adj = true\ndisable_apparmor = true\n'
        + f'[{cri}.cni]\nbin_dir = "{WORK}/cni"\nconf_dir = "{with_veth}"\n',
    )
    ready = succeeds("ctr", "--address", containerd_socket(name), "--connect-timeout", "1s", "version")
    start_daemon("containerd", "--config", config, name=f"containerd-{name}", ready=ready)
    import_image(name, image_archive())


def make_cgroup(name: str) -> None:
    top = Path("/sys/fs/cgroup")
    if (top / "cgroup.controllers").exists():
        (top / "cgroup.subtree_control").write_text("+" + " +".join((top / "cgroup.controllers").read_text().split()))
        (top / name).mkdir()
        return
    for hierarchy in top.iterdir():
        (hierarchy / name).mkdir(exist_ok=True)
    for setting in ("cpuset.cpus", "cpuset.mems"):
        (top / "cpuset" / name / setting).write_text((top / "cpuset" / setting).read_text())


def start_node(name: str, number: int, labels: str, has_pod_cgroups: bool = False, **settings: object) -> None:
    """The first node is number 1. `settings` go into the kubelet's configuration."""
    address = f"10.99.0.{number}"
    if address != API_ADDRESS:
        run("ip", "address", "add", f"{address}/24", "dev", "node0")
    start_containerd(name, number)
    if has_pod_cgroups:
        make_cgroup(name)
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": address,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{name}" if has_pod_cgroups else "",
        "cgroupsPerQOS": has_pod_cgroups,
        "containerRuntimeEndpoint": f"unix://{containerd_socket(name)}",
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failSwapOn": False,
        "healthzPort": 0,
        "localStorageCapacityIsolation": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "podLogsDir": f"/var/log/pods-{name}",
        "runtimeRequestTimeout": "5m",
        "volumePluginDir": f"{WORK}/volume-plugins",
    }
    start_daemon(
        "kubelet",
        f"--config={put(WORK / f'kubelet-{name}.json', json.dumps(config | settings))}",
        f"--kubeconfig={KUBECONFIG}",
        f"--root-dir=/var/lib/kubelet-{name}",
        f"--cert-dir=/var/lib/kubelet-{name}/pki",
        f"--hostname-override={name}",
        f"--node-ip={address}",
        f"--node-labels={labels}",
        name=f"kubelet-{name}",
        ready=lambda: " Ready " in kubectl("get", "nodes", f"--field-selector=metadata.name={name}"),
    )
