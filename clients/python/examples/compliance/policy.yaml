# assistant.py fills in the stand-in API's port and certificate.
version: 1
roles:
  planner: {tier: container}                        # runc; no network and no secrets
  coder: {tier: hardened, secrets: [compliance]}    # gVisor; no network but the one route
hosts: {compliance.internal: 127.0.0.1}
secrets:
  compliance:
    from_env: COMPLIANCE_TOKEN
    route:
      url: "https://compliance.internal:${port}"
      ca_file: "${certificate}"
      prefix: "Bearer "
      methods: [GET]
      paths: [/v1/restricted]
      env: COMPLIANCE_URL
