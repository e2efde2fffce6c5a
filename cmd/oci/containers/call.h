/* Parses runc's command line, which runtier-oci accepts. Flags are stored under their long names. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/names.h"

enum call_verb {
    CALL_CREATE,
    CALL_RUN,
    CALL_RESTORE,
    CALL_START,
    CALL_STATE,
    CALL_KILL,
    CALL_DELETE,
    CALL_EXEC,
    CALL_PS,
    CALL_EVENTS,
    CALL_UPDATE,
    CALL_PAUSE,
    CALL_RESUME,
    CALL_CHECKPOINT,
    CALL_LIST,
    CALL_FEATURES,
    CALL_SPEC,
    CALL_NONE,
};

/* The two lists are parallel. A flag that takes no value has the value NULL. */
struct flags {
    struct names names, values;
};

struct call {
    struct arena *arena;
    enum call_verb verb;
    const char *verb_name;
    struct flags globals, flags;
    struct names operands; /* the container's id comes first */
    const char *root;      /* absolute */
    bool rootless;
};

/* `words` is NULL-terminated and lacks the program's name. After a failure, `call` has the flags parsed so far. */
int call_parse(struct arena *arena, const char *const *words, struct call *call, struct error *err);
/* Returns the help for one verb, or for the whole program if `verb` is CALL_NONE. */
const char *call_usage(struct arena *arena, enum call_verb verb);

bool flag_is_given(const struct flags *flags, const char *name);
/* Returns the flag's last value, or `fallback` if that is absent or empty. */
const char *flag_value(const struct flags *flags, const char *name, const char *fallback);
struct names flag_values(struct arena *arena, const struct flags *flags, const char *name);
/* Takes a signal's name, with or without SIG, or its number. Returns -1 for anything else. */
int signal_by_name(const char *text);
