/* Runs engines' containers as tasks of a containerd shim v2, such as Kata's. The guest manager is the shim's client. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "backends/local/kata_install.h"
#include "backends/local/shim/client.h"
#include "cmd/oci/bundle/container_entry.h"
#include "cmd/oci/containers/children.h"
#include "cmd/oci/containers/console.h"
#include "cmd/oci/containers/driver.h"
#include "cmd/oci/containers/guest_size.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/wire/entry.h"
#include "runtime/wire/layout.h"

/* This file says how to reach the shim. It exists for as long as the shim may hold any of the container's resources. */
#define SHIM_ADDRESS_FILE "shim.json"
#define START_TIMEOUT (120 * SECOND)
#define CALL_TIMEOUT (30 * SECOND)

struct task {
    struct shim shim;
    Pb__Process name;
    struct shim_call wait;
    bool exists, waiting;
    char *paths[3]; /* the paths of the guest's streams; "" for none */
    int ends[3], terminal;
    bool input_is_open;
};

static struct task *new_task(const struct container *container)
{
    struct task *task = arena_alloc(container->arena, 1, sizeof(*task));
    *task = (struct task){.shim = {.connection = -1, .logs = {-1, -1}, .events = SHIM_EVENTS_CLOSED},
                          .name = PB__PROCESS__INIT,
                          .paths = {"", "", ""},
                          .ends = {-1, -1, -1},
                          .terminal = -1};
    task->name.id = (char *)container->id;
    return task;
}

/* A shim assumes that its bundle's directory is named after the container. */
static const char *shim_bundle(const struct container *container)
{
    return arena_format(container->arena, "%s/shim/%s", container->path, container->id);
}

static struct shim_settings settings_of(const struct container *container)
{
    /* This descriptor is never closed: it gives the shim a path that is short enough for a socket's address. */
    int dir = open(container->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return (struct shim_settings){.program = container->program,
                                  .args = container->class_args,
                                  .id = container->id,
                                  .bundle = shim_bundle(container),
                                  .sockets = arena_format(container->arena, "/proc/%d/fd/%d", getpid(), dir),
                                  .cancel = -1};
}

static int join_shim(struct task *task, const struct container *container, const char *owner_id, struct error *err)
{
    const struct shim_settings settings = settings_of(container);
    struct container owner;
    const struct node *endpoint;
    if (container_init(container->arena, container->root, owner_id, &owner, err) < 0 ||
        read_json_file(container->arena, container_file(&owner, SHIM_ADDRESS_FILE), &endpoint, err) < 0 ||
        shim_join(&task->shim, &settings, node_text(endpoint, "service", ""), node_text(endpoint, "address", ""), err) <
            0)
        return -1;
    snprintf(task->shim.address, sizeof(task->shim.address), "%s", node_text(endpoint, "address", ""));
    return 0;
}

/* The class's start_timeout can only lengthen the wait, because its default is meant for a job's small root. */
static int64_t start_deadline(const struct container *container)
{
    int64_t allowed = (int64_t)container->start_timeout_ms * MILLISECOND;
    return clock_now() + (allowed > START_TIMEOUT ? allowed : START_TIMEOUT);
}

static int call_shim(struct task *task, const char *method, const ProtobufCMessage *request, struct error *err)
{
    return shim_call(&task->shim, method, request, NULL, clock_now() + CALL_TIMEOUT, err);
}

static bool is_null_device(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3);
}

static pid_t copy_input(const struct guest *guest, struct task *task, int from, int to)
{
    const char *entry = guest->container->entry;
    if (guest->console_socket || !entry || !starts_with(entry, ENTRY_FRAMED_INPUT)) {
        task->input_is_open = true;
        return copier_start(from, to, true);
    }
    const char first = is_null_device(from) ? ENTRY_NO_INPUT : ENTRY_INPUT_FOLLOWS;
    if (write_all(to, &first, 1) < 0)
        return -1;
    return first == ENTRY_NO_INPUT ? 0 : framing_copier_start(from, to);
}

/* A shim opens the streams by name, which works for a pipe but not for an engine's socket. */
static int open_streams(struct guest *guest, struct task *task, struct error *err)
{
    if (guest->console_socket && (task->terminal = console_create_and_send(guest->console_socket, true, err)) < 0)
        return -1;
    /* Making it the controlling terminal delivers SIGWINCH to this process. */
    if (guest->console_socket)
        ioctl(task->terminal, TIOCSCTTY, 0);
    for (int stream = 0; stream < (guest->console_socket ? 2 : 3); stream++) {
        int outer = guest->console_socket ? task->terminal : stream, ends[2];
        /* If a process is given no stdin, Kata gives it one that never reaches end of file. */
        if (stream == 0 && is_null_device(outer) && !guest->container->entry)
            continue;
        if (pipe2(ends, O_CLOEXEC) < 0)
            return fail_errno(err, "cannot make a pipe");
        guest->copiers[stream] =
            stream == 0 ? copy_input(guest, task, outer, ends[1]) : copier_start(ends[0], outer, false);
        task->ends[stream] = ends[stream != 0];
        task->paths[stream] = arena_format(guest->container->arena, "/proc/%d/fd/%d", getpid(), task->ends[stream]);
        close_fd(&ends[stream == 0]);
        if (guest->copiers[stream] < 0)
            return fail_errno(err, "cannot copy the container's streams");
    }
    return 0;
}

static Pb__Any options_of(const struct container *container)
{
    Pb__Any wrapped = PB__ANY__INIT;
    Pb__RuntimeOptions options = PB__RUNTIME_OPTIONS__INIT;
    Pb__RuncOptions runc_options = PB__RUNC_OPTIONS__INIT;
    if (container->class_config) {
        options.config_path = (char *)container->class_config;
        wrapped.type_url = "runtimeoptions.v1.Options";
        wrapped.value = message_pack(container->arena, &options.base);
    } else if (container->systemd_cgroup && strstr(basename(container->program), "runc")) {
        /* Other shims recognise systemd from the form of the cgroup's path. */
        runc_options.systemd_cgroup = true;
        wrapped.type_url = "containerd.runc.v1.Options";
        wrapped.value = message_pack(container->arena, &runc_options.base);
    }
    return wrapped;
}

static int start_or_join_shim(const struct container *container, struct task *task, int64_t deadline, struct error *err)
{
    struct arena *arena = container->arena;
    const struct shim_settings settings = settings_of(container);
    if (make_directories(AT_FDCWD, settings.bundle, 0711, err) < 0)
        return -1;
    if (link(container_file(container, "config.json"), arena_format(arena, "%s/config.json", settings.bundle)) < 0)
        return fail_errno(err, "cannot write the shim's bundle");
    if ((container->part == POD_MEMBER ? join_shim(task, container, container->sandbox_id, err)
                                       : shim_start(&task->shim, &settings, deadline, err)) < 0)
        return -1;
    const struct node *endpoint = node_with(arena, NULL, "service", node_of_text(arena, task->shim.service));
    return write_json_file(container_file(container, SHIM_ADDRESS_FILE),
                           node_with(arena, endpoint, "address", node_of_text(arena, task->shim.address)), err);
}

static int create(struct guest *guest, struct error *err)
{
    const struct container *container = guest->container;
    struct task *task = guest->driver_data = new_task(container);
    int64_t deadline = start_deadline(container);
    AUTO_BUFFER struct buffer answer = {0};
    if (start_or_join_shim(container, task, deadline, err) < 0 || open_streams(guest, task, err) < 0)
        return -1;
    Pb__Any options = options_of(container);
    Pb__CreateTask request = PB__CREATE_TASK__INIT;
    request.id = task->name.id;
    request.bundle = (char *)shim_bundle(container);
    request.terminal = guest->console_socket != NULL;
    request.stdin_path = task->paths[0];
    request.stdout_path = task->paths[1];
    request.stderr_path = task->paths[2];
    request.options = options.value.data ? &options : NULL;
    if (shim_call(&task->shim, "Create", &request.base, &answer, deadline, err) < 0)
        return -1;
    task->exists = true;
    const Pb__Created *created = message_unpack(container->arena, &pb__created__descriptor,
                                                (ProtobufCBinaryData){answer.length, (uint8_t *)answer.data});
    guest->host_pid = created ? (pid_t)created->pid : 0;
    return guest->host_pid > 0 ? 0 : fail(err, ERROR_SANDBOX_FAILED, "Create: the shim gave no pid");
}

static void resize(struct guest *guest)
{
    struct task *task = guest->driver_data;
    struct winsize size;
    struct error ignored;
    if (task->terminal < 0 || ioctl(task->terminal, TIOCGWINSZ, &size) < 0 || !size.ws_col)
        return;
    Pb__ResizePty request = PB__RESIZE_PTY__INIT;
    request.id = task->name.id;
    request.exec_id = task->name.exec_id;
    request.width = size.ws_col;
    request.height = size.ws_row;
    call_shim(task, "ResizePty", &request.base, &ignored);
}

static int start(struct guest *guest, struct error *err)
{
    struct task *task = guest->driver_data;
    if (shim_call(&task->shim, "Start", &task->name.base, NULL, start_deadline(guest->container), err) < 0 ||
        shim_send(&task->shim, &task->wait, "Wait", &task->name.base, INT64_MAX, err) < 0)
        return -1;
    task->waiting = true;
    resize(guest);
    return 0;
}

static int execute(struct guest *guest, struct error *err)
{
    const struct container *container = guest->container;
    struct task *task = guest->driver_data = new_task(container);
    task->name.exec_id = arena_alloc(container->arena, RANDOM_ID_LENGTH + 1, 1);
    random_id(task->name.exec_id);
    if (join_shim(task, container, container->id, err) < 0 || open_streams(guest, task, err) < 0)
        return -1;
    AUTO_BUFFER struct buffer text = {0};
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    json_node(&json, NULL, guest->process);
    json_finish(&json);
    Pb__Any spec = PB__ANY__INIT;
    spec.type_url = "types.containerd.io/opencontainers/runtime-spec/1/Process";
    spec.value = (ProtobufCBinaryData){text.length, (uint8_t *)text.data};
    Pb__Exec request = PB__EXEC__INIT;
    request.id = task->name.id;
    request.exec_id = task->name.exec_id;
    request.terminal = guest->console_socket != NULL;
    request.stdin_path = task->paths[0];
    request.stdout_path = task->paths[1];
    request.stderr_path = task->paths[2];
    request.spec = &spec;
    if (call_shim(task, "Exec", &request.base, err) < 0)
        return -1;
    task->exists = true;
    return start(guest, err);
}

static int kill_task(struct task *task, int number, bool all, struct error *err)
{
    Pb__Kill request = PB__KILL__INIT;
    request.id = task->name.id;
    request.exec_id = task->name.exec_id;
    request.signal = (uint32_t)number;
    request.all = all;
    return call_shim(task, "Kill", &request.base, err);
}

static int send_signal(struct guest *guest, int number, bool all, struct error *err)
{
    struct task *task = guest->driver_data;
    if (kill_task(task, number, all, err) == 0)
        return 0;
    bool ended = task->wait.answered || strstr(err->message, "already finished");
    return ended ? fail(err, ERROR_INVALID_REQUEST, "container not running") : -1;
}

static int set_paused(struct guest *guest, bool paused, struct error *err)
{
    struct task *task = guest->driver_data;
    return call_shim(task, paused ? "Pause" : "Resume", &task->name.base, err);
}

/* A shim keeps the guest's stdin open until it is told otherwise. */
static void forward_end_of_input(struct task *task)
{
    struct error ignored;
    task->input_is_open = false;
    Pb__CloseInput request = PB__CLOSE_INPUT__INIT;
    request.id = task->name.id;
    request.exec_id = task->name.exec_id;
    request.stdin_too = true;
    call_shim(task, "CloseIO", &request.base, &ignored);
}

static int serve(struct guest *guest, int wake)
{
    struct task *task = guest->driver_data;
    struct error ignored;
    if (task->waiting && task->input_is_open && !guest->copiers[0])
        forward_end_of_input(task);
    if (!task->wait.answered && task->shim.connection >= 0)
        shim_pump(&task->shim, wake, INT64_MAX, &ignored);
    if (!task->wait.answered && task->shim.connection >= 0)
        return -1;
    const struct buffer *answer = &task->wait.answer;
    const Pb__Waited *waited = message_unpack(guest->container->arena, &pb__waited__descriptor,
                                              (ProtobufCBinaryData){answer->length, (uint8_t *)answer->data});
    if (!task->wait.answered || task->wait.status || !waited)
        return EXIT_SIGNAL_BASE + SIGKILL;
    return (int)(waited->exit_status < 255 ? waited->exit_status : 255);
}

/* Kata's Go shim answers Wait while it is still stopping a pod's container, and until then refuses to delete it. */
static bool delete_task(struct task *task)
{
    struct error err;
    for (int64_t began = clock_now(); call_shim(task, "Delete", &task->name.base, &err) < 0; clock_back_off(began))
        if (!strstr(err.message, "not ready or stopped") || clock_now() >= began + CALL_TIMEOUT)
            return false;
    return true;
}

/*
 * Returns whether the shim has deleted the task. Shutdown is safe to send: a shim ignores it while it has other tasks.
 */
static bool end_task(struct task *task)
{
    struct error ignored;
    if (task->exists && !task->wait.answered && kill_task(task, SIGKILL, !task->name.exec_id[0], &ignored) == 0)
        call_shim(task, "Wait", &task->name.base, &ignored);
    bool deleted = task->shim.connection >= 0 && (!task->exists || delete_task(task));
    if (task->shim.connection >= 0 && !task->name.exec_id[0])
        call_shim(task, "Shutdown", &task->name.base, &ignored);
    return deleted;
}

static void finish(struct guest *guest)
{
    struct task *task = guest->driver_data;
    if (!task)
        return;
    if (end_task(task) && !guest->process)
        unlink(container_file(guest->container, SHIM_ADDRESS_FILE));
    for (int stream = 0; stream < 3; stream++)
        close_fd(&task->ends[stream]);
    close_fd(&task->terminal);
    shim_close(&task->shim);
}

/* Something is left to remove only if the guest manager or the shim was killed. */
static int destroy(const struct container *container, struct error *err)
{
    struct task *task = new_task(container);
    if (access(container_file(container, SHIM_ADDRESS_FILE), F_OK) < 0)
        return 0;
    task->exists = true;
    bool ended = join_shim(task, container, container->id, err) == 0 && end_task(task);
    task->shim.settings = settings_of(container);
    int outcome = ended ? 0 : shim_clear_crashed(&task->shim, clock_now() + CALL_TIMEOUT, err);
    shim_close(&task->shim);
    return outcome;
}

static int adapt(struct container *container, const struct backend *backend, const struct node **config,
                 struct error *err)
{
    struct arena *arena = container->arena;
    *config = spec_with_pod(arena, *config, container->part, container->sandbox_id);
    if (backend->kernel == KERNEL_HOST)
        return 0;
    /*
     * Kata crashes on a bundle without linux.resources. By default it also drops the seccomp profile, which
     * runtier-enter installs instead.
     */
    if (!node_find(*config, KEYS("linux", "resources")))
        *config = node_with_path(arena, *config, KEYS("linux", "resources"), node_with(arena, NULL, "", NULL));
    /* Kata's agent refuses a process without `capabilities`. Empty sets mean none, as their absence does to runc. */
    bool has_capabilities = node_find(*config, KEYS("process", "capabilities"));
    for (const char *const *set = KEYS("bounding", "effective", "permitted", "inheritable", "ambient");
         !has_capabilities && *set; set++)
        *config = node_with_path(arena, *config, KEYS("process", "capabilities", *set),
                                 node_of_names(arena, &(struct names){0}));
    if (entry_install(arena, config, 0, &container->entry, err) < 0)
        return -1;
    if (kata_is_go_shim(container->program))
        entry_frame_input(arena, config, &container->entry);
    else
        *config = with_guest_size(arena, *config, container->part, backend);
    return 0;
}

static const struct guest_operations operations = {
    .create = create,
    .start = start,
    .exec = execute,
    .signal = send_signal,
    .set_paused = set_paused,
    .resize = resize,
    .serve = serve,
    .finish = finish,
    .destroy = destroy,
};

const struct driver kata_driver = {
    .differences = TRAIT(DEFAULT_APPARMOR) | TRAIT(APPARMOR) | TRAIT(SELINUX) | TRAIT(SETUID) | TRAIT(PIDS_LIMIT) |
                   TRAIT(CONTAINER_HOOKS) | TRAIT(SHARED_NAMESPACES) | TRAIT(MOUNT_ATTRIBUTES) | TRAIT(KERNEL_TUNING),
    .adapt = adapt,
    .guest = &operations,
};

/* Nothing is known about an arbitrary shim, so it gets the bundle unchanged but for the pod annotations. */
const struct driver any_shim_driver = {.adapt = adapt, .guest = &operations};
