/* Parses runc's command line, which runtier-oci accepts. Flags are stored under their long names. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/names.h"

enum oci_verb {
    VERB_CREATE,
    VERB_RUN,
    VERB_RESTORE,
    VERB_START,
    VERB_STATE,
    VERB_KILL,
    VERB_DELETE,
    VERB_EXEC,
    VERB_PS,
    VERB_EVENTS,
    VERB_UPDATE,
    VERB_PAUSE,
    VERB_RESUME,
    VERB_CHECKPOINT,
    VERB_LIST,
    VERB_FEATURES,
    VERB_SPEC,
    VERB_NONE,
};

/* The two lists are parallel. A flag that takes no value has the value NULL. */
struct flags {
    struct names names, values;
};

struct command_line {
    struct arena *arena;
    enum oci_verb verb;
    const char *verb_name;
    struct flags globals, flags;
    struct names operands; /* the container's id comes first */
    const char *root;      /* absolute */
    bool rootless;
};

/* `words` is NULL-terminated and lacks the program's name. After a failure, `command_line` has the flags parsed so far.
 */
int command_line_parse(struct arena *arena, const char *const *words, struct command_line *cmdline, struct error *err);
/* Returns the help for one verb, or for the whole program if `verb` is VERB_NONE. */
const char *command_line_usage(struct arena *arena, enum oci_verb verb);

bool flag_is_given(const struct flags *flags, const char *name);
/* Returns the flag's last value, or `fallback` if that is absent or empty. */
const char *flag_value(const struct flags *flags, const char *name, const char *fallback);
struct names flag_values(struct arena *arena, const struct flags *flags, const char *name);
/* Takes a signal's name, with or without SIG, or its number. Returns -1 for anything else. */
int signal_by_name(const char *text);
