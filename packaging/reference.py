"""Man pages and completions, made from the built program's --help, and the JSON Schemas, made from docs/."""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"


@dataclass
class Flag:
    name: str
    value: str
    help: str

    @property
    def kind(self) -> str:
        if self.value in ("FILE", "PATH") or self.value.startswith("SRC"):
            return "file"
        return "directory" if self.value == "DIR" else "text" if self.value else ""


@dataclass
class Verb:
    name: str
    summary: str
    usage: list[str]
    notes: str
    flags: list[Flag]

    @property
    def actions(self) -> list[str]:
        found = (re.match(rf"runtier {self.name} ([a-z][a-z|-]*)", form) for form in self.usage)
        return [action for match in found if match for action in match[1].split("|")]

    @property
    def takes_files(self) -> bool:
        return any(re.search("SCRIPT|FILE|SOURCE", form) for form in self.usage)


def read_flags(text: str) -> list[Flag]:
    return [Flag(*row) for row in re.findall(r"^  (-\S+) (\S*) +(.*)$", text.partition("\nFlags:\n")[2], re.M)]


class Program:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.version = self.ask("--version").split()[1]
        overview = self.ask("--help")
        self.flags = read_flags(overview)
        rows = re.findall(r"^  (\S+) +(.*)$", overview.partition("\nFlags:\n")[0], re.M)
        self.verbs = [self.read_verb(name, summary) for name, summary in rows]

    def ask(self, *arguments: str) -> str:
        return subprocess.run([self.path, *arguments], check=True, capture_output=True, text=True).stdout

    def read_verb(self, name: str, summary: str) -> Verb:
        text = self.ask(name, "--help")
        usage, *notes, _ = text.partition("\nFlags:\n")[0].removeprefix("usage: ").split("\n\n")
        return Verb(name, summary, [form.strip() for form in usage.splitlines()], " ".join(notes), read_flags(text))


def fill(template: Path, **values: str) -> str:
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], template.read_text())


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("`", "").replace("'", "\\(aq")


def roff_list(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f".TP\n{term}\n{roff(text)}" for term, text in rows)


def roff_flags(flags: list[Flag]) -> str:
    return roff_list([(f"\\fB{roff(flag.name)}\\fR \\fI{roff(flag.value)}\\fR", flag.help) for flag in flags])


def roff_keys(schema: dict[str, Any]) -> str:
    return roff_list([(f"\\fB{key}\\fR", value["description"]) for key, value in schema["properties"].items()])


def verb_page(verb: Verb, version: str, prefix: str) -> str:
    lines = [
        f'.TH RUNTIER\\-{verb.name.upper()} 1 "" "runtier {version}"',
        ".SH NAME",
        f"runtier-{verb.name} \\- {roff(verb.summary[0].lower() + verb.summary[1:])}",
        ".SH SYNOPSIS",
        "\n.br\n".join(map(roff, verb.usage)),
        *([".PP", roff(verb.notes + ".")] if verb.notes else []),
        ".SH OPTIONS",
        roff_flags(verb.flags),
        ".SH SEE ALSO",
        f"\\fBruntier\\fR(1), \\fI{roff(prefix)}/share/doc/runtier/docs/commands.md\\fR",
    ]
    return "\n".join(lines) + "\n"


def man_pages(program: Program, prefix: str) -> dict[str, str]:
    policy = json.loads((DOCS / "policy.schema.json").read_text())
    values = {
        "VERSION": program.version,
        "PREFIX": roff(prefix),
        "VERBS": roff_list([(f"\\fB{roff('runtier-' + verb.name)}\\fR(1)", verb.summary) for verb in program.verbs]),
        "FLAGS": roff_flags(program.flags),
        "POLICY_KEYS": roff_keys(policy),
        "ROLE_KEYS": roff_keys(policy["$defs"]["role"]),
    }
    pages = {template.name: fill(template, **values) for template in (HERE / "man").iterdir()}
    return pages | {f"runtier-{verb.name}.1": verb_page(verb, program.version, prefix) for verb in program.verbs}


def bash_completion(program: Program) -> str:
    def case(pattern: str, flags: list[Flag], actions: list[str], takes_files: bool) -> str:
        kinds = " ".join(f"{flag.name}={flag.kind}" for flag in flags)
        files = "yes" if takes_files else ""
        return f"        {pattern}) flags='{kinds}' actions='{' '.join(actions)}' takes_files='{files}' ;;"

    cases = [case(verb.name, verb.flags, verb.actions, verb.takes_files) for verb in program.verbs]
    cases.append(case("*", program.flags, [verb.name for verb in program.verbs], False))
    return fill(HERE / "completion/runtier.bash", CASES="\n".join(cases))


def zsh_flags(flags: list[Flag]) -> list[str]:
    def escaped(text: str) -> str:
        return re.sub(r"([][:\\])", r"\\\1", text)

    def specification(flag: Flag) -> str:
        action = {"file": "_files", "directory": "_files -/"}.get(flag.kind, " ")
        equals = "=" if flag.value and flag.name.startswith("--") else ""
        value = f":{escaped(flag.value)}:{action}" if flag.value else ""
        return f"{'*' if 'repeatable' in flag.help else ''}{flag.name}{equals}[{escaped(flag.help)}]{value}"

    return [specification(flag) for flag in flags]


def zsh_completion(program: Program) -> str:
    def case(verb: Verb) -> str:
        words = zsh_flags(verb.flags)
        words += [f":action:({' '.join(verb.actions)})"] if verb.actions else []
        words += ["*:file:_files"] if verb.takes_files else []
        return f"{verb.name}) _arguments " + " \\\n    ".join(map(shlex.quote, words)) + " ;;"

    return fill(
        HERE / "completion/runtier.zsh",
        VERBS="\n".join("    " + shlex.quote(f"{verb.name}:{verb.summary}") for verb in program.verbs),
        FLAGS=shlex.join(zsh_flags(program.flags)),
        CASES="\n".join(map(case, program.verbs)),
    )


def api_schema(name: str) -> str:
    """One of the OpenAPI document's schemas, made to stand alone."""
    text = (DOCS / "openapi.json").read_text().replace("#/components/schemas/", "#/$defs/")
    schemas = json.loads(text)["components"]["schemas"]
    used = [name]
    for user in used:
        used += sorted(set(re.findall(r"#/\$defs/(\w+)", json.dumps(schemas[user]))) - set(used))
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"runtier {name.lower()}"}
    definitions = {"$defs": {other: schemas[other] for other in used[1:]}} if used[1:] else {}
    return json.dumps(head | schemas[name] | definitions, indent=2) + "\n"
