"""A compliance assistant with two roles. Run it as root, with runtier on PATH and no server configured.

The planner sees only the names of the columns, so runc will do. The coder reads the trades, which could carry a prompt
injection, so it runs on gVisor. It calls one internal API, whose token stays outside its sandbox.
"""

import os
import secrets
import tempfile
from pathlib import Path
from string import Template

import runtier
import stand_in_api

HERE = Path(__file__).parent

# What the models would have written.
PLANNER_CODE = """
import json
columns = input().split(",")
print(json.dumps({"group_by": next(name for name in columns if name == "symbol"), "large_over": 100_000}))
"""
CODER_CODE = """
import collections, csv, json, os, sys, urllib.request
plan, totals = json.load(sys.stdin), collections.Counter()
restricted = json.load(urllib.request.urlopen(os.environ["COMPLIANCE_URL"] + "/v1/restricted"))["symbols"]
for trade in csv.DictReader(open("trades.csv")):
    totals[trade[plan["group_by"]]] += int(trade["quantity"]) * float(trade["price"])
with open("report.txt", "w") as report:
    for symbol, total in totals.items():
        flag = "RESTRICTED" if symbol in restricted else "LARGE" if total > plan["large_over"] else "ok"
        print(f"{symbol:8} {total:10.2f} {flag}", file=report)
"""
# What an injection might have had it write.
PRYING_CODE = """
import os, urllib.error, urllib.request
print(dict(os.environ))
try:
    urllib.request.urlopen(os.environ["COMPLIANCE_URL"] + "/v1/clients")
except urllib.error.HTTPError as error:
    print(error.code)
"""


def succeeded(result: runtier.Result) -> runtier.Result:
    if not result.ok:
        raise SystemExit(f"{result.role}: {result.status}\n{result.stderr}")
    return result


def assist(client: runtier.Client, token: str) -> None:
    trades = HERE / "trades.csv"
    plan = succeeded(client.run(PLANNER_CODE, role="planner", stdin=trades.read_text().splitlines()[0]))
    print(f"planner on {plan.runtime_class}: {plan.stdout}", end="")

    with client.session(role="coder") as coder:
        coder.put_file("trades.csv", trades)
        summary = succeeded(coder.run(CODER_CODE, stdin=plan.stdout))
        print(f"coder on {summary.runtime_class}:\n{coder.get_file('report.txt').decode()}", end="")

        prying = succeeded(coder.run(PRYING_CODE))
        environment, status = prying.stdout.splitlines()
        # Had the job printed the token, it would come back masked.
        print("the token is in the coder's environment:", token in environment or "*" * len(token) in environment)
        print("another path of the API:", status)

    try:
        client.run("", role="planner", secrets=["compliance"])
    except runtier.DeniedError as error:
        print("the planner asks for the API:", error.code)


def main() -> None:
    token = os.environ["COMPLIANCE_TOKEN"] = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as directory:
        certificate, policy = Path(directory, "api.pem"), Path(directory, "policy.yaml")
        with stand_in_api.serve(token, certificate) as port:
            template = Template((HERE / "policy.yaml").read_text())
            policy.write_text(template.substitute(port=port, certificate=certificate))
            with runtier.Client(policy=policy) as client:
                assist(client, token)


if __name__ == "__main__":
    main()
