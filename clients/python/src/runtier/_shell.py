"""Makes a series of shell jobs behave like one shell, by saving its directory and exported variables in the sandbox.

cmd/runtier/mcp_shell.c does the same for the MCP server.
"""

from collections.abc import Iterable

LANGUAGES = "bash", "sh", "shell"
# The home outlasts a pause, after which a command must not start somewhere else. A home may be unusable, though.
_CHOOSE_FILE = (
    "runtier_state=/tmp/.runtier-shell; case $HOME in /workspace | /workspace/*) ;; "
    '*) [ -w "$HOME" ] && runtier_state=$HOME/.runtier-shell;; esac; '
)
_STATE_FILE = '"$runtier_state"'


def script(command: str, secret_variables: Iterable[str], *, saves: bool) -> str:
    """All of it is on the command's first line, so that error messages have the command's own line numbers."""
    restore = f'{{ command . {_STATE_FILE} && cd "$PWD" || cd -P .; }} 2>/dev/null; '
    # A secret is not saved: it does not belong in a file, and the next job may be given a newer value.
    unset = " ".join(["SHLVL", *secret_variables])
    save = f"trap '{{ set +ex; unset {unset}; export PWD; export -p >|{_STATE_FILE}; }} 2>/dev/null' EXIT; "
    return f"{_CHOOSE_FILE}{restore}{save if saves else ''}{command}"
