#include "cmd/oci/containers/lifecycle.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cmd/oci/bundle/container_entry.h"
#include "cmd/oci/containers/children.h"
#include "cmd/oci/containers/console.h"
#include "cmd/oci/containers/exec_process.h"
#include "cmd/oci/containers/hooks.h"
#include "cmd/oci/containers/limit_update.h"
#include "cmd/oci/containers/stand_in.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"

struct verb_context {
    const struct container *container;
    const struct guest_operations *operations;
    const struct command_line *cmdline;
    enum guest_status status;
};

static const char *const status_names[] = {"creating", "created", "running", "paused", "stopped"};

static const struct node *state_with(const struct container *container, enum guest_status status)
{
    struct arena *arena = container->arena;
    const struct node *state = node_with(arena, NULL, "ociVersion", node_of_text(arena, "1.0.2"));
    state = node_with(arena, state, "id", node_of_text(arena, container->id));
    state = node_with(arena, state, "pid", node_of_number(arena, (uint64_t)stand_in_pid(container, NULL)));
    state = node_with(arena, state, "status", node_of_text(arena, status_names[status]));
    state = node_with(arena, state, "bundle", node_of_text(arena, container->bundle));
    state = node_with(arena, state, "created", node_of_text(arena, container->created));
    return node_with(arena, state, "annotations", container->annotations);
}

const struct node *lifecycle_state(const struct container *container)
{
    return state_with(container, stand_in_status(container));
}

static int run_hooks(const struct verb_context *context, const char *kind, enum guest_status status, struct error *err)
{
    return context->operations->skips_hooks
               ? hooks_run(context->container, kind, state_with(context->container, status), err)
               : 0;
}

static void run_late_hooks(const struct verb_context *context, const char *kind, enum guest_status status)
{
    struct error err;
    if (run_hooks(context, kind, status, &err) < 0)
        dprintf(STDERR_FILENO, "runtier-oci: warning: %s\n", err.message);
}

static int destroy(const struct verb_context *context, struct error *err)
{
    const struct container *container = context->container;
    stand_in_control(container, (struct control_request){CONTROL_SIGNAL, SIGKILL}, err);
    stand_in_ends_by(container, clock_now() + 10 * SECOND);
    if (context->operations->destroy(container, err) < 0)
        return -1;
    stand_in_ends_by(container, clock_now() + 10 * SECOND);
    run_late_hooks(context, "poststop", GUEST_STOPPED);
    return container_remove_record(container, err);
}

static int destroy_after_failure(const struct verb_context *context)
{
    struct error ignored;
    destroy(context, &ignored);
    return -1;
}

/* An engine may be watching for the file, so it is written under another name and then renamed. */
static int write_pid_file(const struct command_line *cmdline, pid_t pid, struct error *err)
{
    const char *path = flag_value(&cmdline->flags, "pid-file", NULL);
    if (!path)
        return 0;
    const char *temporary =
        arena_format(cmdline->arena, "%.*s.%s.%d", (int)(basename(path) - path), path, basename(path), pid);
    const char *text = arena_format(cmdline->arena, "%d", pid);
    if (create_file(AT_FDCWD, temporary, 0644, text, strlen(text), err) == 0 && rename(temporary, path) == 0)
        return 0;
    error_set_errno(err, "cannot write the pid file %.300s", path);
    unlink(temporary);
    return -1;
}

static bool detaches(const struct command_line *cmdline)
{
    return cmdline->verb == VERB_CREATE || flag_is_given(&cmdline->flags, "detach");
}

static int check_streams(const struct verb_context *context, bool terminal, struct error *err)
{
    const struct command_line *cmdline = context->cmdline;
    bool has_socket = flag_value(&cmdline->flags, "console-socket", NULL) != NULL;
    if (terminal && detaches(cmdline) && !has_socket)
        return fail(err, ERROR_INVALID_REQUEST,
                    "cannot allocate tty if the runtime will detach without setting console socket");
    if (has_socket && (!terminal || !detaches(cmdline)))
        return fail(err, ERROR_INVALID_REQUEST,
                    "cannot use console socket if the runtime will not detach or allocate tty");
    const char *listener = getenv("LISTEN_PID");
    if (strcmp(flag_value(&cmdline->flags, "preserve-fds", "0"), "0") != 0 ||
        flag_is_given(&cmdline->flags, "pidfd-socket") || (listener && strtol(listener, NULL, 10) == getpid()))
        return fail(err, ERROR_UNSUPPORTED,
                    "the runtime class %s can pass no descriptor but stdin, stdout and stderr; leave out "
                    "--preserve-fds, --pidfd-socket and socket activation",
                    context->container->class_name);
    return 0;
}

/* `exec_process` is the process of an `exec`, or NULL for the container's first process. */
static pid_t launch(const struct verb_context *context, const struct node *exec_process,
                    struct foreground_console *console, struct error *err)
{
    struct guest guest = {.container = context->container,
                          .process = exec_process,
                          .console_socket = flag_value(&context->cmdline->flags, "console-socket", NULL)};
    bool terminal = node_is_true(node_get(exec_process ? exec_process : context->container->process, "terminal"));
    if (check_streams(context, terminal, err) < 0)
        return -1;
    if (terminal && !guest.console_socket) {
        if (foreground_console_listen(console, context->container, err) < 0)
            return -1;
        guest.console_socket = console->socket_path;
    }
    pid_t pid = stand_in_launch(guest, context->operations, err);
    if (pid < 0)
        return -1;
    int outcome = foreground_console_attach(console, err);
    if (outcome == 0 && !exec_process)
        outcome = run_hooks(context, "prestart", GUEST_CREATING, err);
    if (outcome == 0 && !exec_process)
        outcome = run_hooks(context, "createRuntime", GUEST_CREATING, err);
    if (outcome == 0 && write_pid_file(context->cmdline, pid, err) == 0)
        return pid;
    kill(pid, SIGKILL);
    child_wait_forwarding_signals(pid, NULL, NULL);
    return -1;
}

static int start(const struct verb_context *context, struct error *err)
{
    if (stand_in_control(context->container, (struct control_request){CONTROL_START}, err) < 0)
        return -1;
    run_late_hooks(context, "poststart", GUEST_RUNNING);
    return 0;
}

static int create(const struct verb_context *context, struct error *err)
{
    CLEANUP(foreground_console_close) struct foreground_console console = NO_CONSOLE;
    pid_t pid = launch(context, NULL, &console, err);
    if (pid < 0 || (context->cmdline->verb == VERB_RUN && start(context, err) < 0))
        return destroy_after_failure(context);
    if (detaches(context->cmdline))
        return 0;
    int exit_code =
        child_wait_forwarding_signals(pid, console.master >= 0 ? foreground_console_resize : NULL, &console);
    return flag_is_given(&context->cmdline->flags, "keep") || destroy(context, err) == 0 ? exit_code : -1;
}

static int execute(const struct verb_context *context, struct error *err)
{
    CLEANUP(foreground_console_close) struct foreground_console console = NO_CONSOLE;
    const struct container *container = context->container;
    const struct node *process;
    if (context->status != GUEST_RUNNING)
        return fail(err, ERROR_INVALID_REQUEST, "cannot exec in a %s container", status_names[context->status]);
    for (const char *const *flag = KEYS("apparmor", "process-label", "cgroup"); *flag; flag++)
        if (flag_value(&context->cmdline->flags, *flag, NULL))
            return fail(err, ERROR_UNSUPPORTED, "the runtime class %s cannot honour --%s; leave it out",
                        container->class_name, *flag);
    if (exec_process_read(container, context->cmdline, &process, err) < 0)
        return -1;
    if (container->entry)
        process = entry_wrap_process(container->arena, process, container->entry);
    pid_t pid = launch(context, process, &console, err);
    if (pid < 0)
        return -1;
    return detaches(context->cmdline)
               ? 0
               : child_wait_forwarding_signals(pid, console.master >= 0 ? foreground_console_resize : NULL, &console);
}

static int send_signal(const struct verb_context *context, struct error *err)
{
    const char *name = context->cmdline->operands.count > 1 ? context->cmdline->operands.items[1] : "TERM";
    bool all = flag_is_given(&context->cmdline->flags, "all");
    int number = signal_by_name(name);
    if (number < 0)
        return fail(err, ERROR_INVALID_REQUEST, "unknown signal \"%.100s\"", name);
    if (stand_in_control(context->container,
                         (struct control_request){all ? CONTROL_SIGNAL_ALL : CONTROL_SIGNAL, number}, err) == 0)
        return 0;
    /* As in runc, `kill --all` succeeds on a container that has no processes left. */
    return all && stand_in_ends_by(context->container, clock_now() + 2 * SECOND) ? 0 : -1;
}

static int inspect(const struct verb_context *context, struct error *err)
{
    const struct container *container = context->container;
    if (context->status == GUEST_STOPPED && context->cmdline->verb == VERB_EVENTS)
        return fail(err, ERROR_INVALID_REQUEST, "container with id %s is not running", container->id);
    /* Engines treat the numbers in this list as host pids, so it holds only the stand-in's. */
    if (strcmp(flag_value(&context->cmdline->flags, "format", "table"), "json") == 0) {
        pid_t pid = stand_in_pid(container, NULL);
        puts(pid ? arena_format(container->arena, "[%d]", pid) : "[]");
        return 0;
    }
    if (!context->operations->inspect)
        return fail(err, ERROR_UNSUPPORTED, "the runtime class %s has no `%s`", container->class_name,
                    context->cmdline->verb_name);
    return context->operations->inspect(container, context->cmdline, err);
}

static int refuse_verb(const struct verb_context *context, struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED, "the runtime class %s cannot %s a container; make a new one instead",
                context->container->class_name, context->cmdline->verb_name);
}

static int update(const struct verb_context *context, struct error *err)
{
    const struct node *resources;
    if (!context->operations->update)
        return refuse_verb(context, err);
    if (context->status == GUEST_STOPPED)
        return fail(err, ERROR_INVALID_REQUEST, "container not running");
    if (limit_update_read(context->cmdline, &resources, err) < 0)
        return -1;
    return context->operations->update(context->container, resources, err);
}

int lifecycle_run(const struct container *container, const struct guest_operations *operations,
                  const struct command_line *cmdline, struct error *err)
{
    const struct verb_context context = {
        .container = container, .operations = operations, .cmdline = cmdline, .status = stand_in_status(container)};
    switch (cmdline->verb) {
    case VERB_CREATE:
    case VERB_RUN:
        return create(&context, err);
    case VERB_START:
        if (context.status == GUEST_STOPPED)
            return fail(err, ERROR_INVALID_REQUEST, "cannot start a container that has stopped");
        return start(&context, err);
    case VERB_KILL:
        return send_signal(&context, err);
    case VERB_DELETE:
        if (context.status != GUEST_STOPPED && context.status != GUEST_CREATED &&
            !flag_is_given(&cmdline->flags, "force"))
            return fail(err, ERROR_INVALID_REQUEST, "cannot delete container %s that is not stopped: %s", container->id,
                        status_names[context.status]);
        return destroy(&context, err);
    case VERB_EXEC:
        return execute(&context, err);
    case VERB_PAUSE:
    case VERB_RESUME:
        return stand_in_control(
            container, (struct control_request){cmdline->verb == VERB_PAUSE ? CONTROL_PAUSE : CONTROL_RESUME}, err);
    case VERB_PS:
    case VERB_EVENTS:
        return inspect(&context, err);
    case VERB_UPDATE:
        return update(&context, err);
    default:
        return refuse_verb(&context, err);
    }
}
