#include "cmd/oci/containers/direct.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cmd/oci/containers/children.h"
#include "runtime/base/clock.h"
#include "runtime/base/field.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"

static struct names command_start(const struct container *container)
{
    struct names words = {0};
    names_add(container->arena, &words, container->program);
    for (size_t i = 0; i < container->class_args.count; i++)
        names_add(container->arena, &words, container->class_args.items[i]);
    names_add(container->arena, &words, "--root");
    names_add(container->arena, &words, container->root);
    return words;
}

static void add_flags(struct arena *arena, struct names *words, const struct flags *flags, const char *const *except)
{
    struct names left_out = names_of(except);
    for (size_t i = 0; i < flags->names.count; i++) {
        const char *name = flags->names.items[i], *value = flags->values.items[i];
        if (!names_contain(&left_out, name))
            names_add(arena, words, arena_format(arena, "--%s%s%s", name, value ? "=" : "", value ? value : ""));
    }
}

static int exec_runtime(const struct container *container, const struct command_line *cmdline, struct error *err)
{
    struct arena *arena = container->arena;
    struct names words = command_start(container);
    const char *manager = flag_value(&cmdline->globals, "cgroup-manager", "cgroupfs");
    add_flags(arena, &words, &cmdline->globals, KEYS("root", "policy", "state-dir", "cgroup-manager"));
    /* runc knows two of Podman's three managers, but not its flag. */
    if (strcmp(manager, "cgroupfs") != 0)
        names_add(arena, &words,
                  strcmp(manager, "systemd") == 0 ? "--systemd-cgroup"
                                                  : arena_format(arena, "--cgroup-manager=%s", manager));
    names_add(arena, &words, cmdline->verb_name);
    bool names_bundle = cmdline->verb <= VERB_RESTORE;
    add_flags(arena, &words, &cmdline->flags, KEYS(names_bundle ? "bundle" : NULL));
    if (names_bundle)
        names_add(arena, &words, arena_format(arena, "--bundle=%s", container_runtime_bundle(container)));
    if (cmdline->operands.count && cmdline->operands.items[0][0] == '-')
        names_add(arena, &words, "--");
    for (size_t i = 0; i < cmdline->operands.count; i++)
        names_add(arena, &words, cmdline->operands.items[i]);
    names_add(arena, &words, NULL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execv(container->program, (char *const *)words.items);
    return fail_errno(err, "cannot execute %.300s", container->program);
}

pid_t direct_begin(const struct container *container, const struct command_line *cmdline, struct error *err)
{
    block_all_signals();
    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return pid < 0 ? fail_errno(err, "cannot start %.300s", container->program) : pid;
    /* An engine that kills this program means to kill the runtime, and sockets passed by systemd are the runtime's. */
    const char *listener = getenv("LISTEN_PID");
    if (listener && strtol(listener, NULL, 10) == parent)
        setenv("LISTEN_PID", arena_format(container->arena, "%d", getpid()), 1);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && exec_runtime(container, cmdline, err) < 0)
        dprintf(STDERR_FILENO, "runtier-oci: %s\n", err->message);
    _exit(1);
}

int direct_finish(const struct container *container, pid_t runtime)
{
    struct error ignored;
    int exit_code = child_wait_forwarding_signals(runtime, NULL, NULL);
    if (access(arena_format(container->arena, "%s/%s", container->root, container->id), F_OK) < 0 && errno == ENOENT)
        container_remove_record(container, &ignored);
    return exit_code;
}

int direct_run(const struct container *container, const struct command_line *cmdline, struct error *err)
{
    if (cmdline->verb != VERB_DELETE && cmdline->verb != VERB_CHECKPOINT)
        return exec_runtime(container, cmdline, err);
    pid_t runtime = direct_begin(container, cmdline, err);
    return runtime < 0 ? -1 : direct_finish(container, runtime);
}

int direct_query(const struct container *container, const char *verb, const char *id, const struct node **answer,
                 struct error *err)
{
    AUTO_BUFFER struct buffer output = {0};
    struct names words = command_start(container);
    for (const char *const *word = KEYS(verb, id ? "--" : NULL, id); *word; word++)
        names_add(container->arena, &words, *word);
    names_add(container->arena, &words, NULL);
    int exit_code = child_run(&(struct child){.path = container->program, .argv = words.items, .timeout = 60 * SECOND},
                              &output, err);
    if (exit_code < 0)
        return -1;
    if (exit_code > 0)
        return fail(err, ERROR_SYSTEM, "%.300s %s failed: %.500s", container->program, verb, buffer_text(&output));
    return json_parse(container->arena, &output, answer, err);
}

int direct_state(const struct container *container, const struct node **state, struct error *err)
{
    if (direct_query(container, "state", container->id, state, err) < 0)
        return -1;
    if (container->rewritten)
        *state = node_with(container->arena, *state, "bundle", node_of_text(container->arena, container->bundle));
    return 0;
}
