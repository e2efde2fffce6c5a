# A starting point. With no runtime_classes or tiers, the built-in ones apply.
version: 1
roles:
  planner:
    tier: container
  calculator:
    tier: container
    seccomp: strict
    limits: {timeout: 5s, memory: 64Mi}
  coder:
    tier: hardened
    max_limits: {timeout: 10m, memory: 2Gi}
  untrusted:
    tier: vm
default_role: coder
escalate:
  - {when: {language: javascript}, tier: hardened}
