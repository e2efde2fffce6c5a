/* One call of runc's command line, parsed. Flags are held under their long names. */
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

/* The lists are parallel. A switch has the value NULL. */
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

/* `words` is NULL-terminated and lacks the program's name. After a failure, `call` has the flags that came before. */
int call_parse(struct arena *arena, const char *const *words, struct call *call, struct error *err);
/* The help for one verb, or for CALL_NONE that of the program. */
const char *call_usage(struct arena *arena, enum call_verb verb);

bool flag_is_given(const struct flags *flags, const char *name);
/* The last value. */
const char *flag_value(const struct flags *flags, const char *name, const char *fallback);
struct names flag_values(struct arena *arena, const struct flags *flags, const char *name);
/* A name, with or without SIG, or a number; -1 if it is neither. */
int signal_by_name(const char *text);
