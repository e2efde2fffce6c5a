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

struct work {
    const struct container *container;
    const struct guest_operations *operations;
    const struct call *call;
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

static int run_hooks(const struct work *work, const char *kind, enum guest_status status, struct error *err)
{
    return work->operations->leaves_hooks ? hooks_run(work->container, kind, state_with(work->container, status), err)
                                          : 0;
}

static void run_late_hooks(const struct work *work, const char *kind, enum guest_status status)
{
    struct error err;
    if (run_hooks(work, kind, status, &err) < 0)
        dprintf(STDERR_FILENO, "runtier-oci: warning: %s\n", err.message);
}

static int destroy(const struct work *work, struct error *err)
{
    const struct container *container = work->container;
    stand_in_order(container, (struct order){ORDER_SIGNAL, SIGKILL}, err);
    stand_in_ends_by(container, clock_now() + 10 * SECOND);
    if (work->operations->destroy(container, err) < 0)
        return -1;
    stand_in_ends_by(container, clock_now() + 10 * SECOND);
    run_late_hooks(work, "poststop", GUEST_STOPPED);
    return container_forget(container, err);
}

static int abandon(const struct work *work)
{
    struct error ignored;
    destroy(work, &ignored);
    return -1;
}

/* An engine may be watching for the file, so it is written under another name and then renamed. */
static int write_pid_file(const struct call *call, pid_t pid, struct error *err)
{
    const char *path = flag_value(&call->flags, "pid-file", NULL);
    if (!path)
        return 0;
    const char *draft =
        arena_format(call->arena, "%.*s.%s.%d", (int)(basename(path) - path), path, basename(path), pid);
    const char *text = arena_format(call->arena, "%d", pid);
    if (create_file(AT_FDCWD, draft, 0644, text, strlen(text), err) == 0 && rename(draft, path) == 0)
        return 0;
    error_set_errno(err, "cannot write the pid file %.300s", path);
    unlink(draft);
    return -1;
}

static bool detaches(const struct call *call)
{
    return call->verb == CALL_CREATE || flag_is_given(&call->flags, "detach");
}

static int check_streams(const struct work *work, bool terminal, struct error *err)
{
    const struct call *call = work->call;
    bool has_socket = flag_value(&call->flags, "console-socket", NULL) != NULL;
    if (terminal && detaches(call) && !has_socket)
        return fail(err, ERROR_INVALID_REQUEST,
                    "cannot allocate tty if the runtime will detach without setting console socket");
    if (has_socket && (!terminal || !detaches(call)))
        return fail(err, ERROR_INVALID_REQUEST,
                    "cannot use console socket if the runtime will not detach or allocate tty");
    const char *listener = getenv("LISTEN_PID");
    if (strcmp(flag_value(&call->flags, "preserve-fds", "0"), "0") != 0 ||
        flag_is_given(&call->flags, "pidfd-socket") || (listener && strtol(listener, NULL, 10) == getpid()))
        return fail(err, ERROR_UNSUPPORTED,
                    "the runtime class %s can pass no descriptor but stdin, stdout and stderr; leave out "
                    "--preserve-fds, --pidfd-socket and socket activation",
                    work->container->class_name);
    return 0;
}

/* `further` is the process of an `exec`, or NULL for the container's first process. */
static pid_t launch(const struct work *work, const struct node *further, struct own_console *console, struct error *err)
{
    struct guest guest = {work->container, further, flag_value(&work->call->flags, "console-socket", NULL)};
    bool terminal = node_is_true(node_get(further ? further : work->container->process, "terminal"));
    if (check_streams(work, terminal, err) < 0)
        return -1;
    if (terminal && !guest.console_socket) {
        if (own_console_listen(console, work->container, err) < 0)
            return -1;
        guest.console_socket = console->socket_path;
    }
    pid_t pid = stand_in_launch(guest, work->operations, err);
    if (pid < 0)
        return -1;
    int outcome = own_console_attach(console, err);
    if (outcome == 0 && !further)
        outcome = run_hooks(work, "prestart", GUEST_CREATING, err);
    if (outcome == 0 && !further)
        outcome = run_hooks(work, "createRuntime", GUEST_CREATING, err);
    if (outcome == 0 && write_pid_file(work->call, pid, err) == 0)
        return pid;
    kill(pid, SIGKILL);
    child_attend(pid, NULL, NULL);
    return -1;
}

static int start(const struct work *work, struct error *err)
{
    if (stand_in_order(work->container, (struct order){ORDER_START}, err) < 0)
        return -1;
    run_late_hooks(work, "poststart", GUEST_RUNNING);
    return 0;
}

static int create(const struct work *work, struct error *err)
{
    CLEANUP(own_console_close) struct own_console console = NO_CONSOLE;
    pid_t pid = launch(work, NULL, &console, err);
    if (pid < 0 || (work->call->verb == CALL_RUN && start(work, err) < 0))
        return abandon(work);
    if (detaches(work->call))
        return 0;
    int exit_code = child_attend(pid, console.master >= 0 ? own_console_resize : NULL, &console);
    return flag_is_given(&work->call->flags, "keep") || destroy(work, err) == 0 ? exit_code : -1;
}

static int execute(const struct work *work, struct error *err)
{
    CLEANUP(own_console_close) struct own_console console = NO_CONSOLE;
    const struct container *container = work->container;
    const struct node *process;
    if (work->status != GUEST_RUNNING)
        return fail(err, ERROR_INVALID_REQUEST, "cannot exec in a %s container", status_names[work->status]);
    for (const char *const *flag = KEYS("apparmor", "process-label", "cgroup"); *flag; flag++)
        if (flag_value(&work->call->flags, *flag, NULL))
            return fail(err, ERROR_UNSUPPORTED, "the runtime class %s cannot honour --%s; leave it out",
                        container->class_name, *flag);
    if (exec_process_read(container, work->call, &process, err) < 0)
        return -1;
    if (container->entry)
        process = entry_before(container->arena, process, container->entry);
    pid_t pid = launch(work, process, &console, err);
    if (pid < 0)
        return -1;
    return detaches(work->call) ? 0 : child_attend(pid, console.master >= 0 ? own_console_resize : NULL, &console);
}

static int send_signal(const struct work *work, struct error *err)
{
    const char *name = work->call->operands.count > 1 ? work->call->operands.items[1] : "TERM";
    bool all = flag_is_given(&work->call->flags, "all");
    int number = signal_by_name(name);
    if (number < 0)
        return fail(err, ERROR_INVALID_REQUEST, "unknown signal \"%.100s\"", name);
    if (stand_in_order(work->container, (struct order){all ? ORDER_SIGNAL_ALL : ORDER_SIGNAL, number}, err) == 0)
        return 0;
    /* As in runc, `kill --all` succeeds on a container that has no processes left. */
    return all && stand_in_ends_by(work->container, clock_now() + 2 * SECOND) ? 0 : -1;
}

static int inspect(const struct work *work, struct error *err)
{
    const struct container *container = work->container;
    if (work->status == GUEST_STOPPED && work->call->verb == CALL_EVENTS)
        return fail(err, ERROR_INVALID_REQUEST, "container with id %s is not running", container->id);
    /* Engines treat the numbers in this list as host pids, so it holds only the stand-in's. */
    if (strcmp(flag_value(&work->call->flags, "format", "table"), "json") == 0) {
        pid_t pid = stand_in_pid(container, NULL);
        puts(pid ? arena_format(container->arena, "[%d]", pid) : "[]");
        return 0;
    }
    if (!work->operations->inspect)
        return fail(err, ERROR_UNSUPPORTED, "the runtime class %s has no `%s`", container->class_name,
                    work->call->verb_name);
    return work->operations->inspect(container, work->call, err);
}

static int refuse_verb(const struct work *work, struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED, "the runtime class %s cannot %s a container; make a new one instead",
                work->container->class_name, work->call->verb_name);
}

static int update(const struct work *work, struct error *err)
{
    const struct node *resources;
    if (!work->operations->update)
        return refuse_verb(work, err);
    if (work->status == GUEST_STOPPED)
        return fail(err, ERROR_INVALID_REQUEST, "container not running");
    if (limit_update_read(work->call, &resources, err) < 0)
        return -1;
    return work->operations->update(work->container, resources, err);
}

int lifecycle_carry_out(const struct container *container, const struct guest_operations *operations,
                        const struct call *call, struct error *err)
{
    const struct work work = {container, operations, call, stand_in_status(container)};
    switch (call->verb) {
    case CALL_CREATE:
    case CALL_RUN:
        return create(&work, err);
    case CALL_START:
        if (work.status == GUEST_STOPPED)
            return fail(err, ERROR_INVALID_REQUEST, "cannot start a container that has stopped");
        return start(&work, err);
    case CALL_KILL:
        return send_signal(&work, err);
    case CALL_DELETE:
        if (work.status != GUEST_STOPPED && work.status != GUEST_CREATED && !flag_is_given(&call->flags, "force"))
            return fail(err, ERROR_INVALID_REQUEST, "cannot delete container %s that is not stopped: %s", container->id,
                        status_names[work.status]);
        return destroy(&work, err);
    case CALL_EXEC:
        return execute(&work, err);
    case CALL_PAUSE:
    case CALL_RESUME:
        return stand_in_order(container, (struct order){call->verb == CALL_PAUSE ? ORDER_PAUSE : ORDER_RESUME}, err);
    case CALL_PS:
    case CALL_EVENTS:
        return inspect(&work, err);
    case CALL_UPDATE:
        return update(&work, err);
    default:
        return refuse_verb(&work, err);
    }
}
