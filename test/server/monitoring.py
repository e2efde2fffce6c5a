"""The dashboard and the alert rules, against promtool and the metrics of a running server."""

import json
import os
import re
import subprocess
from pathlib import Path

from serving import ServerTest, shell

SHIPPED = Path(__file__).parents[2] / "packaging/monitoring"


class Monitoring(ServerTest):
    def promtool(self, *arguments, text=""):
        done = subprocess.run([os.environ["PROMTOOL"], *arguments], input=text, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_every_query_is_valid_and_names_only_metrics_that_exist(self):
        callers = [{"name": 'a "team"\\', "uid": 1000, "roles": ["job"], "quota": {"storage": "1Gi"}}]
        self.start({"pool": {"size": 1, "sessions": 0}}, callers=callers)
        self.output(shell(""), uid=1000)
        metrics = self.call("GET", "/metrics")[1].decode()
        self.promtool("check", "metrics", text=metrics)
        self.promtool("check", "rules", SHIPPED / "alerts.yaml")

        panels = json.loads((SHIPPED / "dashboard.json").read_text())["panels"]
        queries = [target["expr"].replace("$__range", "1h") for panel in panels for target in panel["targets"]]
        rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
        (self.dir / "rules.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
        self.promtool("check", "rules", self.dir / "rules.json")

        used = {name for path in SHIPPED.iterdir() for name in re.findall(r"runtier_\w+", path.read_text())}
        self.assertGreater(len(used), 15)
        self.assertEqual(used - set(re.findall(r"^runtier_\w+", metrics, re.M)), set())

    def test_an_alert_fires_for_the_caller_that_is_near_its_quota(self):
        series = [
            {"series": f'runtier_caller_{name}{{caller="{caller}", resource="storage"}}', "values": f"{value}x40"}
            for name, caller, value in (
                ("usage", "a", 95),
                ("quota", "a", 100),
                ("usage", "b", 95),
                ("quota", "b", 200),
            )
        ]
        alert = {
            "exp_labels": {"caller": "a", "resource": "storage", "severity": "warning"},
            "exp_annotations": {"summary": "a has used 90% of its quota of storage."},
        }
        expected = {"eval_time": "35m", "alertname": "RuntierCallerNearQuota", "exp_alerts": [alert]}
        test = {"interval": "1m", "input_series": series, "alert_rule_test": [expected]}
        (self.dir / "test.json").write_text(json.dumps({"rule_files": [str(SHIPPED / "alerts.yaml")], "tests": [test]}))
        self.promtool("test", "rules", self.dir / "test.json")
