"""A coding agent's whole task in one session, through the Python client."""

import functools
import http.server
import json
import shutil
import threading
import zipfile

import runtier
from support import PACKAGE, POLICY, Case

# The project is runtier's own Python package, with a web page that needs a library from an index.
SERVER = """
from wsgiref.simple_server import make_server
import banner
from runtier import Client

def page():
    return banner.frame("runtier " + Client.__name__)

def app(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [page().encode()]

if __name__ == "__main__":
    with make_server("127.0.0.1", 8000, app) as server:
        print("listening")
        server.serve_forever()
"""
TEST = """
import unittest, web

class Page(unittest.TestCase):
    def test_title(self):
        self.assertIn("Runtier", web.page())
"""
WHEEL = {
    "banner.py": "def frame(text): return f'[{text}]'\n",
    "banner-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: banner\nVersion: 1\n",
    "banner-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "banner-1.dist-info/RECORD": "",
}
GIT = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class CodingAgent(Case):
    def serve_index(self):
        index = self.directory()
        (index / "banner").mkdir()
        with zipfile.ZipFile(index / "banner/banner-1-py3-none-any.whl", "w") as wheel:
            for name, text in WHEEL.items():
                wheel.writestr(name, text)
        server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=index))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"index.test:{server.server_port}"

    def make_checkout(self):
        checkout = self.directory() / "project"
        shutil.copytree(PACKAGE, checkout, ignore=shutil.ignore_patterns("__pycache__"))
        added = {"web.py": SERVER, "test_web.py": TEST, "requirements.txt": "banner\n", ".gitignore": "__pycache__\n"}
        for name, text in added.items():
            (checkout / name).write_text(text)
        (checkout / "README").symlink_to("README.md")
        (checkout / "web.py").chmod(0o755)
        for words in ("init", "-q"), ("add", "."), ("commit", "-qm", "Begin"):
            self.output_of(*GIT, *words, cwd=checkout)
        return checkout

    def work(self, session, checkout, index):
        there = {"cwd": "project", "env": {"PYTHONPATH": "src"}}

        def sh(code):
            return session.run(code, language="sh", **there)

        def page():
            server = session.start(argv=["python3", "web.py"], **there)
            self.assertIn("listening", next(server.output()).text)
            text = session.fetch(8000, "/").body.decode()
            server.kill()
            self.assertEqual(server.wait().status, "cancelled")
            return text

        session.put_tree("project", checkout)
        installed = sh(f"pip install -q -r requirements.txt --index-url http://{index}/ --trusted-host {index}")
        self.assertEqual(installed.exit_code, 0, installed.stderr)
        self.assertIn("FAILED (failures=1)", sh("python3 -m unittest test_web").stderr)
        self.assertEqual(page(), "[runtier Client]")
        session.put_file("project/web.py", session.get_file("project/web.py").replace(b'"runtier "', b'"Runtier: "'))
        self.assertEqual(sh("python3 -m unittest test_web").exit_code, 0)
        self.assertEqual(page(), "[Runtier: Client]")

        diff, copy = sh("git diff").stdout, self.directory()
        self.assertEqual(session.get_tree("project", copy), {})
        self.assertEqual(self.output_of("git", "status", "--porcelain", cwd=copy), " M web.py\n")
        self.assertEqual(self.output_of("git", "diff", cwd=copy), diff)
        self.assertEqual(self.output_of("git", "diff", "--numstat", "--summary", cwd=copy), "1\t1\tweb.py\n")

    def test_it_installs_tests_serves_edits_and_takes_out_a_clean_diff(self):
        index, checkout = self.serve_index(), self.make_checkout()
        roles = {tier: {"tier": tier, "network": [index]} for tier in ("container", "hardened")}
        policy = {**POLICY, "roles": {**POLICY["roles"], **roles}, "hosts": {"index.test": "127.0.0.1"}}
        (self.root / "policy.json").write_text(json.dumps(policy))
        socket, _ = self.start_server()
        for role in roles:
            with self.subTest(role), runtier.Client(role, socket=socket) as client, client.session() as session:
                self.work(session, checkout, index)
