# Copy this to /etc/runtier/policy.yaml, and run `runtier policy check` after each change.
# A line that starts with "#:" is a setting that is turned off. policy.md, among the docs, has every key.
version: 1

# The runtimes, and the tiers that they serve, weakest first. These are the built-in ones.
runtime_classes:
  runc: {backend: runc}
  crun: {backend: crun}
  gvisor: {backend: runsc}
  kata: {backend: kata}
tiers:
  - {name: container, runtime_classes: [runc, crun]}  # shares the host's kernel
  - {name: hardened, runtime_classes: [gvisor]}       # a kernel in user space
  - {name: vm, runtime_classes: [kata]}               # a virtual machine

# What a job gets, and the most that it may ask for. A tier or a role can have its own.
limits: {timeout: 60s, memory: 512Mi, cpus: 1, pids: 128, disk: 256Mi, output: 1Mi}
max_limits: {timeout: 1h, memory: 4Gi, cpus: 4, pids: 1024, disk: 2Gi, output: 64Mi}

# A request names a role, and can only tighten what that allows.
roles:
  planner:
    tier: container
  calculator:
    tier: container
    seccomp: strict  # no new processes, no internet sockets
    limits: {timeout: 5s, memory: 64Mi}
  coder:
    tier: hardened
    max_limits: {timeout: 10m, memory: 2Gi}
    # Without this list a job has no network.
    #: network: ["pypi.org:443", "files.pythonhosted.org:443"]
    #: secrets: [billing]
    # Host paths, always read-only.
    #: mounts: [{source: /srv, path: /data}]
    # Sandboxes that the server keeps started.
    #: pool: {size: 4, language: python, preload: [json, csv]}
  untrusted:
    tier: vm
    # Each job waits for this program to say yes.
    #: approval: {command: [/usr/local/bin/ask], timeout: 10m}

# Without this, a request that names no role is denied.
default_role: coder

# Rules that raise a job's tier, whatever its role.
escalate:
  - {when: {network: true}, tier: hardened}

# With a route, the job gets a local URL in `env`, and never the value.
#: secrets:
#:   billing:
#:     file: /etc/runtier/billing_token
#:     route: {url: "https://billing.example.com", prefix: "Bearer ", env: BILLING_URL}

# Who may use the server besides root, and how much it runs at once.
#: callers:
#:   - {name: ci, uid: 1001, roles: [coder]}
#: server: {concurrency: 16, drain_timeout: 1m}

# Roles for the containers of Kubernetes, Docker or Podman, under runtier-oci.
#: oci:
#:   - {match: {namespace: "agents-*"}, role: coder}

# A copy of each audit record.
#: audit: {journald: true}
