"""Makes a series of shell jobs behave like one shell, by saving its directory and exported variables in the sandbox.

cmd/runtier/mcp_shell.c does the same for the MCP server.
"""

from collections.abc import Iterable

LANGUAGES = "bash", "sh", "shell"
_STATE_FILE = "/tmp/.runtier-shell"


def script(command: str, secret_variables: Iterable[str], *, saves: bool) -> str:
    """All of it is on the command's first line, so that error messages have the command's own line numbers."""
    restore = f'{{ command . {_STATE_FILE} && cd "$PWD" || cd -P .; }} 2>/dev/null; '
    # A secret is not saved: it does not belong in a file, and the next job may be given a newer value.
    unset = " ".join(["SHLVL", *secret_variables])
    save = f"trap '{{ set +ex; unset {unset}; export PWD; export -p >|{_STATE_FILE}; }} 2>/dev/null' EXIT; "
    return f"{restore}{save if saves else ''}{command}"
