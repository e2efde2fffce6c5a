#include "cmd/runtier/mcp_shell.h"

/* The home outlasts a pause, after which a command must not start somewhere else. A home may be unusable, though. */
#define CHOOSE_FILE \
    "runtier_state=/tmp/.runtier-shell; case $HOME in /workspace | /workspace/*) ;; " \
    "*) [ -w \"$HOME\" ] && runtier_state=$HOME/.runtier-shell;; esac; "
#define STATE_FILE "\"$runtier_state\""

/* All of it is on the command's first line, so that error messages have the command's own line numbers. */
void shell_write_script(struct buffer *script, const struct buffer *command, enum shell_state_use use,
                        const struct node *secrets)
{
    buffer_add(script, CHOOSE_FILE "{ command . " STATE_FILE " && cd \"$PWD\" || cd -P .; } 2>/dev/null; ");
    if (use == SHELL_RESTORES_AND_SAVES) {
        /* A secret is not saved: it does not belong in a file, and the next job may be given a newer value. */
        buffer_add(script, "trap '{ set +ex; unset SHLVL");
        for (size_t i = 0; secrets && i < secrets->count; i++)
            buffer_format(script, " %s", node_text(secrets->members[i].value, "env", ""));
        buffer_add(script, "; export PWD; export -p >|" STATE_FILE "; } 2>/dev/null' EXIT; ");
    }
    buffer_append(script, buffer_text(command), command->length);
}
