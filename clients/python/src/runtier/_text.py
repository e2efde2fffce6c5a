"""Results and roles in words that a model can act on."""

import re
from collections.abc import Mapping
from typing import Any

from ._results import Result

_END_CHARACTERS = 4000
STATE_LOST = "Variables, processes or files in memory from earlier calls did not survive; make again what you need."
FILES_KEPT = "The files in the workspace and the home are kept."


def _size(count: int) -> str:
    return f"{count / (1 << 20):g} MiB"


def both_ends(text: str) -> str:
    if (extra := len(text) - 2 * _END_CHARACTERS) > 0:
        return f"{text[:_END_CHARACTERS]}\n[... {extra} characters left out ...]\n{text[-_END_CHARACTERS:]}"
    return text


def printed(result: Result) -> str:
    """Stdout and then stderr, each cut to its head and tail, with binary data as escapes."""
    parts = []
    for data, cut in (result.stdout_data, result.stdout_truncated), (result.stderr_data, result.stderr_truncated):
        text = both_ends(data.decode(errors="backslashreplace").replace("\0", "\\x00"))
        parts.append(text + ("\n[... the rest was beyond the output limit]\n" if cut else ""))
    return "".join(parts)


def shown(result: Result) -> list[str]:
    """The text of a notebook job's displays, and then that of its value."""
    displays, value = (
        "\n".join(str(bundle.get("text/markdown", bundle.get("text/plain", ""))) for bundle in bundles)
        for bundles in (result.displays, [result.value or {}])
    )
    return [both_ends(text) for text in (displays, value) if text]


def notes_of(result: Result) -> list[str]:
    """What the exit code and the output do not say."""
    lines: list[str] = list(result.raw.get("notes", []))
    error = result.raw["error"] or {}
    if error.get("code") == "delivery_failed":
        lines.append("The files that it wrote were lost.")
    elif error.get("code") == "not_fetched":
        lines.append(f"The files that it wrote stay in the sandbox until the next call: {error['message']}")
    return lines


def tool_description(terms: Mapping[str, Any]) -> str:
    limits, network = terms["limits"], ", ".join(terms["network"])
    sentences = [
        "Run a program in a Linux sandbox, and get its exit code and what it printed.",
        f"Languages: {', '.join(terms['languages'])}.",
        f"Limits: {limits['timeout_ms'] / 1000:g} s and {_size(limits['memory_bytes'])} of memory.",
        f"The network reaches only: {network}." if network else "There is no network.",
        *(
            f"The environment variable {secret['env']} holds "
            f"{'a working URL for the API' if secret['delivery'] == 'route' else 'the secret'} {secret['name']}."
            for secret in terms["secrets"]
        ),
        *(f"Read-only data is in {path}." for path in terms["mounts"]),
        "Each call waits for approval." if terms["approval"] else "Files in the working directory last between calls.",
        *([] if terms["approval"] else ["So do a shell's current directory and exported variables."]),
        *(
            ["Python and JavaScript run as in a notebook: variables last, and the last expression's value comes back."]
            if terms.get("keep_variables")
            else []
        ),
    ]
    return " ".join(sentences)


def named_file(code: str) -> str | None:
    """The name in a first line such as `# filename: plot.py`."""
    match = re.match(r"(?:#|//) filename:[ \t]*(\S.*)", code)
    return match[1].strip() if match else None
