"""report.html and headline.svg of a real benchmark, in Chromium."""

import json
import math
import os
import shutil
import subprocess
import tempfile
import unittest
from importlib import import_module
from pathlib import Path
from typing import Any

HOSTILE = "</text></svg><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>&amp;\u00e9"
LABELS_OUT_OF_PLACE = """
return [...document.querySelectorAll('svg')].flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    const boxes = [...svg.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
    return boxes.filter(([, box], i) => box.left < frame.left || box.right > frame.right || box.bottom > frame.bottom
        || boxes.slice(0, i).some(([, other]) => meet(box, other))).map(([text]) => text);
})"""


def runtier(work: Path, *arguments: str) -> None:
    command = [os.environ["RUNTIER"], "--state-dir", "state", "--policy", "policy.yaml", "bench", *arguments]
    done = subprocess.run(command, cwd=work, input="", capture_output=True, text=True, timeout=900, check=False)
    if done.returncode != 0:
        raise AssertionError(done.stdout + done.stderr)


def start_browser() -> Any:
    webdriver = import_module("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-first-run"):
        options.add_argument(f"--{flag}")
    for feature in ("gpu", "quic", "background-networking", "component-update", "sync"):
        options.add_argument(f"--disable-{feature}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = import_module("selenium.webdriver.chrome.service").Service(shutil.which("chromedriver"))
    return webdriver.Chrome(service=service, options=options)


class Report(unittest.TestCase):
    work: Path
    browser: Any
    results: Any

    @classmethod
    def setUpClass(cls) -> None:
        cls.work = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="runtier-page-")))
        (cls.work / "policy.yaml").write_text("roles: {job: {tier: container}}\n")
        runtier(cls.work, "--quick", "--class", "runc,kata", "--only", "cold,warm,compute,sqlite", "--out", "real")
        cls.results = json.loads((cls.work / "real/results.json").read_text())
        cls.browser = start_browser()
        cls.addClassCleanup(cls.browser.quit)

    def show(self, path: str, width: int = 1100) -> None:
        metrics = {"width": width, "height": 1400, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.get((self.work / path).as_uri())
        if os.environ.get("SHOTS"):
            self.browser.save_screenshot(f"{os.environ['SHOTS']}/{path.replace('/', '-')}-{width}.png")
        self.assertEqual(self.browser.get_log("browser"), [])

    def find(self, selector: str) -> list[Any]:
        return list(self.browser.find_elements("css selector", selector))

    def show_changed(self, name: str, results: Any) -> None:
        (self.work / f"{name}.json").write_text(json.dumps(results))
        runtier(self.work, "report", f"{name}.json", "--out", name)
        self.show(f"{name}/report.html")

    def test_it_stands_alone_and_every_link_leads_somewhere(self) -> None:
        self.show("real/report.html")
        self.assertEqual(self.browser.execute_script("return performance.getEntriesByType('resource').length"), 0)
        targets = [link.get_dom_attribute("href") for link in self.find("nav a")]
        self.assertEqual(len(targets), 8)
        self.assertEqual([target for target in targets if not self.find(target)], [])
        self.assertIn(self.results["about"]["kernel"], self.find("#host")[0].text)
        self.assertIn("bubblewrap", self.find("#host")[0].text)

    def test_the_tables_open_and_hold_every_figure(self) -> None:
        self.show("real/report.html")
        visible = "return [...document.querySelectorAll('.figures')].filter(table => table.checkVisibility()).length"
        self.assertEqual(self.browser.execute_script(visible), 0)
        for summary in self.find("summary"):
            summary.click()
        self.assertEqual(self.browser.execute_script(visible), 6)
        cells = self.browser.execute_script(
            "return [...document.querySelectorAll('.figures tr:has(td)')].map(r => [...r.cells].map(c => c.innerText))"
        )
        shown = {(row[0], row[1]): float(row[2].split()[0]) for row in cells}
        measured = {(r["name"], s["contender"]): s["median"] for r in self.results["rows"] for s in r["series"]}
        self.assertEqual(shown.keys(), measured.keys())
        for key, median in measured.items():
            self.assertAlmostEqual(shown[key], median, delta=0.006 * median + 0.002)

    def test_each_dot_is_where_the_axis_says(self) -> None:
        self.show("real/report.html")
        ticks = [(float(t.text), float(t.get_dom_attribute("x"))) for t in self.find("#cold text[text-anchor=middle]")]
        (least, left), (most, right) = min(ticks), max(ticks)
        series = next(row["series"] for row in self.results["rows"] if row["name"] == "cold")
        for dot, one in zip(self.find("#cold circle"), series, strict=True):
            expected = left + (right - left) * math.log(one["median"] / least) / math.log(most / least)
            self.assertAlmostEqual(float(dot.get_dom_attribute("cx")), expected, delta=3)

    def test_labels_are_apart_and_nothing_spills_on_a_phone(self) -> None:
        for width in (1100, 375):
            self.show("real/report.html", width)
            self.assertGreaterEqual(len(self.find("svg")), 8)
            self.assertEqual(self.browser.execute_script(LABELS_OUT_OF_PLACE), [])
            self.assertLessEqual(self.browser.execute_script("return document.documentElement.scrollWidth"), width)

    def test_the_headline_is_an_image_of_its_own(self) -> None:
        self.show("real/headline.svg")
        self.assertEqual(self.find("parsererror"), [])
        self.assertEqual(len(self.find("circle")), 6)
        self.assertRegex(self.browser.page_source, r"p99 [\d.]+ ms, [\d.]+ jobs/s")

    def test_a_strangers_text_stays_text(self) -> None:
        results = json.loads(json.dumps(self.results).replace('"runc"', json.dumps(HOSTILE)))
        results["about"][HOSTILE] = HOSTILE
        results["rows"][-1].update(name=HOSTILE, title=HOSTILE)
        results["skipped"].append({"what": HOSTILE, "reason": HOSTILE + "\u0001\uffff", "failed": True})
        self.show_changed("hostile", results)
        self.assertEqual(self.browser.title, "runtier bench")
        self.assertEqual(self.find("script, img"), [])
        self.assertIn(f"{HOSTILE} Failed: {HOSTILE}", self.find("#skipped")[0].text.replace("\n", " "))
        self.assertTrue(self.find("#failure")[0].is_displayed())
        self.show("hostile/headline.svg")
        self.assertEqual(self.find("parsererror, script, img"), [])

    def test_it_warns_of_noise_only_when_there_was_some(self) -> None:
        steady = [{**row, "series": [{**s, "samples": [2] * 6} for s in row["series"]]} for row in self.results["rows"]]
        self.show_changed("quiet", {**self.results, "rows": steady, "busy_percent": 0})
        self.assertEqual(self.find("#noise"), [])
        self.show_changed("busy", {**self.results, "rows": steady, "busy_percent": 80})
        self.assertIn("80%", self.find("#noise")[0].text)
