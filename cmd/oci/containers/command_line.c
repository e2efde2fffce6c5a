#include "cmd/oci/containers/command_line.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/buffer.h"

/* A flag is "name" or "name|letter", followed by "=" if it takes a value. Each has a space before it. */
#define GLOBAL_FLAGS \
    " root= log= log-format= debug systemd-cgroup rootless= criu= cgroup-manager= policy= state-dir= version|v help|h"
#define START_FLAGS " bundle|b= console-socket= pid-file= no-pivot"
#define CREATE_FLAGS START_FLAGS " pidfd-socket= no-new-keyring preserve-fds="
#define CRIU_FLAGS \
    " image-path= work-path= tcp-established ext-unix-sk shell-job file-locks manage-cgroups-mode= empty-ns=" \
    " auto-dedup lazy-pages"

static const struct {
    const char *name, *operands, *summary;
    size_t min_operands, max_operands;
    const char *flags;
} verbs[VERB_NONE] = {
    [VERB_CREATE] = {"create", "ID", "create a container from a bundle", 1, 1, CREATE_FLAGS},
    [VERB_RUN] = {"run", "ID", "create and start a container", 1, 1, CREATE_FLAGS " detach|d keep no-subreaper"},
    [VERB_RESTORE] = {"restore", "ID", "restore a container from a checkpoint", 1, 1,
                      START_FLAGS CRIU_FLAGS " detach|d no-subreaper lsm-profile= lsm-mount-context="},
    [VERB_START] = {"start", "ID", "start the process of a created container", 1, 1, ""},
    [VERB_STATE] = {"state", "ID", "print a container's state", 1, 1, ""},
    [VERB_KILL] = {"kill", "ID [SIGNAL]", "signal a container, by default with TERM", 1, 2, " all|a"},
    [VERB_DELETE] = {"delete", "ID", "delete a container", 1, 1, " force|f"},
    [VERB_EXEC] = {"exec", "ID [COMMAND [ARG...]]", "start another process in a container", 1, -1,
                   " console-socket= pidfd-socket= cwd= env|e= tty|t user|u= additional-gids|g= process|p= detach|d"
                   " pid-file= process-label= apparmor= no-new-privs cap|c= preserve-fds= cgroup= ignore-paused"},
    [VERB_PS] = {"ps", "ID [PS-OPTION...]", "list a container's processes", 1, -1, " format|f="},
    [VERB_EVENTS] = {"events", "ID", "print a container's events and statistics", 1, 1, " interval= stats"},
    [VERB_UPDATE] = {"update", "ID", "change a container's limits", 1, 1,
                     " resources|r= blkio-weight= cpu-period= cpu-quota= cpu-burst= cpu-share= cpu-rt-period="
                     " cpu-rt-runtime= cpu-idle= cpuset-cpus= cpuset-mems= kernel-memory= kernel-memory-tcp= memory="
                     " memory-reservation= memory-swap= pids-limit= l3-cache-schema= mem-bw-schema="},
    [VERB_PAUSE] = {"pause", "ID", "suspend a container's processes", 1, 1, ""},
    [VERB_RESUME] = {"resume", "ID", "resume a paused container", 1, 1, ""},
    [VERB_CHECKPOINT] = {"checkpoint", "ID", "checkpoint a running container", 1, 1,
                         CRIU_FLAGS " parent-path= leave-running status-fd= page-server= pre-dump tcp-skip-in-flight"
                                    " link-remap"},
    [VERB_LIST] = {"list", "", "list the containers under --root", 0, 0, " format|f= quiet|q"},
    [VERB_FEATURES] = {"features", "", "print what this runtime supports", 0, 0, ""},
    [VERB_SPEC] = {"spec", "", "write a config.json to start from", 0, 0, " bundle|b= rootless"},
};

struct known_flag {
    const char *name, *letter;
    bool takes_value;
};

static bool next_known(struct arena *arena, const char **list, struct known_flag *flag)
{
    if (!**list)
        return false;
    const char *entry = *list + 1;
    size_t length = strcspn(entry, " "), name_length = strcspn(entry, " |=");
    *flag =
        (struct known_flag){.name = arena_copy(arena, entry, name_length),
                            .letter = entry[name_length] == '|' ? arena_copy(arena, entry + name_length + 1, 1) : NULL,
                            .takes_value = entry[length - 1] == '='};
    *list = entry + length;
    return true;
}

/* As in Go, one dash is as good as two, and a switch may be written NAME=true or NAME=false. */
static int take_flag(struct arena *arena, const char *known, const char *const **words, struct flags *flags,
                     struct error *err)
{
    const char *word = *(*words)++, *start = word + (word[1] == '-' ? 2 : 1), *equals = strchr(start, '=');
    const char *name = arena_copy(arena, start, strcspn(start, "=")), *value = equals ? equals + 1 : NULL;
    for (struct known_flag flag; next_known(arena, &known, &flag);) {
        if (strcmp(name, flag.name) != 0 && (!flag.letter || strcmp(name, flag.letter) != 0))
            continue;
        if (flag.takes_value && !value && !**words)
            return fail(err, ERROR_INVALID_REQUEST, "flag needs an argument: %.100s", word);
        if (flag.takes_value && !value)
            value = *(*words)++;
        if (!flag.takes_value && value && (strcasecmp(value, "false") == 0 || strcmp(value, "0") == 0))
            return 0;
        if (!flag.takes_value && value && strcasecmp(value, "true") != 0 && strcmp(value, "1") != 0)
            return fail(err, ERROR_INVALID_REQUEST, "invalid boolean value in %.100s", word);
        names_add(arena, &flags->names, flag.name);
        names_add(arena, &flags->values, flag.takes_value ? value : NULL);
        return 0;
    }
    return fail(err, ERROR_INVALID_REQUEST, "flag provided but not defined: -%.100s; see --help", name);
}

static bool is_flag(const char *word)
{
    return word && word[0] == '-' && word[1];
}

static int take_arguments(struct command_line *cmdline, const char *const *words, struct error *err)
{
    const char *known = arena_format(cmdline->arena, "%s help|h", verbs[cmdline->verb].flags);
    bool open_ended = verbs[cmdline->verb].max_operands == (size_t)-1;
    for (bool flags_allowed = true; *words;) {
        if (flags_allowed && strcmp(*words, "--") == 0) {
            flags_allowed = false;
            words++;
        } else if (flags_allowed && is_flag(*words)) {
            if (take_flag(cmdline->arena, known, &words, &cmdline->flags, err) < 0)
                return -1;
        } else {
            names_add(cmdline->arena, &cmdline->operands, *words++);
            flags_allowed &= !open_ended;
        }
    }
    if (!flag_is_given(&cmdline->flags, "help") && (cmdline->operands.count < verbs[cmdline->verb].min_operands ||
                                                    cmdline->operands.count > verbs[cmdline->verb].max_operands))
        return fail(err, ERROR_INVALID_REQUEST, "wrong number of arguments; usage: runtier-oci %s [FLAGS] %s",
                    cmdline->verb_name, verbs[cmdline->verb].operands);
    return 0;
}

int command_line_parse(struct arena *arena, const char *const *words, struct command_line *cmdline, struct error *err)
{
    *cmdline = (struct command_line){.arena = arena, .verb = VERB_NONE};
    while (is_flag(*words))
        if (take_flag(arena, GLOBAL_FLAGS, &words, &cmdline->globals, err) < 0)
            return -1;
    if (*words && strcmp(*words, "help") == 0) {
        names_add(arena, &cmdline->globals.names, *words++);
        names_add(arena, &cmdline->globals.values, NULL);
    }
    if (!*words)
        return 0;
    struct names known = {0};
    for (enum oci_verb verb = 0; verb < VERB_NONE; verb++)
        names_add(arena, &known, verbs[verb].name);
    long index = names_find(&known, *words);
    if (index < 0)
        return fail(err, ERROR_INVALID_REQUEST, "unknown command %.100s; %s", *words, SUGGEST(*words, &known));
    cmdline->verb = (enum oci_verb)index;
    cmdline->verb_name = verbs[index].name;
    return flag_is_given(&cmdline->globals, "help") ? 0 : take_arguments(cmdline, words + 1, err);
}

const char *command_line_usage(struct arena *arena, enum oci_verb verb)
{
    AUTO_BUFFER struct buffer text = {0};
    if (verb == VERB_NONE) {
        buffer_add(&text, "usage: runtier-oci [FLAGS] COMMAND [FLAGS] [ARG...]\n\nAn OCI runtime with runc's command "
                          "line. runtier's policy chooses the runtime for each container.\n\nCommands:\n");
        for (size_t i = 0; i < VERB_NONE; i++)
            buffer_format(&text, "  %-11s %s\n", verbs[i].name, verbs[i].summary);
    } else {
        buffer_format(&text, "usage: runtier-oci %s [FLAGS] %s\n\nTo %s.\n", verbs[verb].name, verbs[verb].operands,
                      verbs[verb].summary);
    }
    const char *known = verb == VERB_NONE ? GLOBAL_FLAGS : verbs[verb].flags;
    if (*known)
        buffer_format(&text, "\nFlags, as for runc%s:\n", verb == VERB_NONE ? " and runtier" : "");
    for (struct known_flag flag; next_known(arena, &known, &flag);)
        buffer_format(&text, "  --%s%s%s%s\n", flag.name, flag.letter ? ", -" : "", flag.letter ? flag.letter : "",
                      flag.takes_value ? " VALUE" : "");
    return arena_string(arena, buffer_text(&text));
}

bool flag_is_given(const struct flags *flags, const char *name)
{
    return names_contain(&flags->names, name);
}

const char *flag_value(const struct flags *flags, const char *name, const char *fallback)
{
    for (size_t i = flags->names.count; i-- > 0;)
        if (strcmp(flags->names.items[i], name) == 0)
            return flags->values.items[i] && flags->values.items[i][0] ? flags->values.items[i] : fallback;
    return fallback;
}

struct names flag_values(struct arena *arena, const struct flags *flags, const char *name)
{
    struct names values = {0};
    for (size_t i = 0; i < flags->names.count; i++)
        if (strcmp(flags->names.items[i], name) == 0)
            names_add(arena, &values, flags->values.items[i]);
    return values;
}

int signal_by_name(const char *text)
{
    if (*text && strlen(text) < 3 && !text[strspn(text, "0123456789")])
        return strtol(text, NULL, 10) < NSIG ? (int)strtol(text, NULL, 10) : -1;
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int number = 1; number < NSIG; number++)
        if (sigabbrev_np(number) && strcasecmp(sigabbrev_np(number), name) == 0)
            return number;
    return strcasecmp(name, "IO") == 0 ? SIGIO : -1;
}
