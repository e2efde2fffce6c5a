"""The installed man pages, completions, schemas and example policy, against the installed program."""

import json
import re
from pathlib import Path

import jsonschema
import yaml
from installing import SOURCE, Packaged, run

RUNTIER = "/usr/bin/runtier"
SHARE = Path("/usr/share/runtier")

BASH = """. /usr/share/bash-completion/completions/runtier
COMP_WORDS=(runtier "$@") COMP_CWORD=$#; _runtier; printf '%s\\n' "${COMPREPLY[@]}"
"""
# zsh completes only on a terminal. Tab completes the line, and the command then prints its arguments.
ZSH = r"""zmodload zsh/zpty; zpty shell zsh -fi
zpty -w shell 'autoload compinit; compinit -Du; runtier() { print -r -- "<$*>" }'
for line; do zpty -w shell "runtier $line"$'\t'; zpty -r shell out '*<[a-z-]*>*'; print -r -- $out; done
"""


def listed(*verb):
    return re.findall(r"^  (\S+)", run(RUNTIER, *verb, "--help"), re.M)


def verbs():
    return [word for word in listed() if not word.startswith("-")]


def validator(name):
    schema = json.loads((SHARE / f"schemas/{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


class Reference(Packaged):
    def complete(self, *words):
        return run("bash", "-c", BASH, "bash", *words, cwd=self.scratch).split()

    def test_every_page_renders_and_has_its_verbs_flags(self):
        def page(name):
            text = run("sh", "-c", 'LC_ALL=C MANWIDTH=200 man --warnings -M /usr/share/man "$0" 2>&1', name)
            self.assertNotRegex(text, "warning|@[A-Z]+@")
            return text

        overview = page("runtier")
        self.assertIn("default_role", page("runtier-policy.yaml"))
        self.assertIn("runtier-engine-config", page("runtier-oci"))
        self.assertIn("run", verbs())
        for verb in verbs():
            self.assertIn(f"runtier-{verb}(1)", overview)
            self.assertEqual(re.findall(r"^ {7}(-\S+)", page(f"runtier-{verb}"), re.M), listed(verb))

    def test_bash_completes_verbs_flags_actions_and_files(self):
        (self.scratch / "job.py").touch()
        (self.scratch / "junk").mkdir()
        self.assertEqual(self.complete(""), verbs())
        for verb in verbs():
            self.assertEqual(self.complete(verb, "-"), listed(verb))
        self.assertEqual(self.complete("--policy", "run", "image", "--json", "i"), ["import", "inspect"])
        self.assertEqual(self.complete("run", "--role", "coder", "jo"), ["job.py"])
        self.assertEqual(self.complete("run", "--into", "=", "j"), ["junk"])
        self.assertEqual(self.complete("run", "--role", "j"), [])

    def test_zsh_completes_verbs_flags_actions_and_files(self):
        (self.scratch / "job.py").touch()
        lines = {"doc": "doctor", "run --overw": "run --overwrite", "image pu": "image pull", "run jo": "run job.py"}
        shown = run("timeout", "120", "zsh", "-fc", ZSH, "zsh", *lines, cwd=self.scratch)
        for completed in lines.values():
            self.assertIn(f"<{completed}>", shown)

    def test_the_example_policy_is_valid_with_every_setting_turned_on_too(self):
        example = (SHARE / "policy.example.yaml").read_text()
        for text in (example, re.sub(r"^( *)#: ", r"\1", example, flags=re.M)):
            (self.scratch / "policy.yaml").write_text(text)
            run(RUNTIER, "policy", "check", self.scratch / "policy.yaml")
            validator("policy").validate(yaml.safe_load(text))

    def test_every_policy_in_the_docs_fits_the_schema(self):
        texts = [
            block for page in [SOURCE / "README.md", *SOURCE.glob("docs/**/*.md")] for block in blocks(page, "yaml")
        ]
        texts += [(SOURCE / "docs/example/policy.yaml").read_text(), run(RUNTIER, "policy", "show")]
        policies = [text for text in texts if "apiVersion" not in text]
        self.assertGreater(len(policies), 15)
        for text in policies:
            with self.subTest(text):
                validator("policy").validate(yaml.safe_load(text))

    def test_the_schema_has_every_key_that_the_policys_readers_take(self):
        def key_sets(schema):
            if isinstance(schema, dict):
                yield set(schema.get("properties", ()))
                schema = list(schema.values())
            for part in schema if isinstance(schema, list) else ():
                yield from key_sets(part)

        known = list(key_sets(validator("policy").schema))
        readers = [*SOURCE.glob("runtime/policy/policy*.c"), SOURCE / "runtime/policy/egress_settings.c"]
        lists = re.findall(r"field_map\([^;]*?KEYS\((.*?)\)", "".join(path.read_text() for path in readers), re.S)
        self.assertGreater(len(lists), 20)
        for keys in (set(re.findall(r'"(\w+)"', text)) for text in lists):
            self.assertTrue(any(keys <= others for others in known), keys)

    def test_the_schema_and_the_program_refuse_the_same_mistakes(self):
        for text in (
            "role: {}",
            "version: 2",
            "roles: {r: {}}",
            "roles: {Big: {tier: vm}}",
            "roles: {r: {tier: vm, limits: {ram: 1Gi}}}",
            "seccomp: lax",
            "secrets: {a: {file: a, from_env: A, env: A}}",
            "callers: [{name: a}]",
        ):
            (self.scratch / "policy.yaml").write_text(text)
            run(RUNTIER, "policy", "check", self.scratch / "policy.yaml", status=1)
            self.assertFalse(validator("policy").is_valid(yaml.safe_load(text)), text)

    def test_real_requests_and_their_results_fit_the_schemas(self):
        documented, documented_result = map(json.loads, blocks(SOURCE / "docs/request.md", "json")[:2])
        validator("result").validate(documented_result)
        for request, status in (
            (documented, "exited"),
            ({"role": "planner", "argv": ["cat"], "stdin_base64": "/w=="}, "exited"),
            ({"role": "planner", "argv": ["sleep", "60"], "limits": {"timeout": "100ms"}}, "timeout"),
            ({"role": "planner", "argv": ["absent"]}, "exec_failed"),
            ({"role": "absent", "argv": ["true"]}, "denied"),
            ({"argv": ["true"], "limit": {}}, "invalid"),
            ({"argv": "true"}, "invalid"),
        ):
            result = json.loads(run(RUNTIER, "run", "--json", "--request", "-", stdin=json.dumps(request), status=None))
            self.assertEqual(result["status"], status, result)
            self.assertEqual(validator("request").is_valid(request), status != "invalid", request)
            validator("result").validate(result)
            self.assertFalse(validator("result").is_valid(result | {"limits": {"pids": "many"}}))
