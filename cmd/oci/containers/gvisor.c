/*
 * Runs engines' containers on gVisor. runsc has runc's command line, but it has one host process for a whole pod, and
 * it ignores the bundle's seccomp profile, umask and rlimits, which runtier-enter applies instead.
 */
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/local/oci_cli.h"
#include "backends/local/runsc_veth.h"
#include "cmd/oci/bundle/container_entry.h"
#include "cmd/oci/containers/children.h"
#include "cmd/oci/containers/console.h"
#include "cmd/oci/containers/driver.h"
#include "cmd/oci/containers/leftover_cgroups.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/path.h"
#include "runtime/base/process.h"
#include "runtime/base/text.h"
#include "runtime/wire/layout.h"

#define RUNSC_TIMEOUT (120 * SECOND)

struct streams {
    int fds[3];
};

/*
 * runsc treats an id as a prefix that may match other ids, and names a socket after it in a namespace that all roots
 * share. So it is given a fixed-length hash of the root and the id.
 */
static const char *runsc_id(const struct container *container, const char *id)
{
    const char *whole = arena_format(container->arena, "%s/%s", container->root, id);
    struct digest digest = digest_of(whole, strlen(whole));
    return arena_format(container->arena, "runtier-%.32s", digest.hex);
}

static const char *private_file(const struct container *container, const char *kind)
{
    return container_file(container, arena_format(container->arena, "%d.%s", getpid(), kind));
}

/* Builds runsc's argv: `arguments` without the empty ones, the container's id, and then `last`, which may be NULL. */
static const char *const *command(const struct container *container, const char *const *arguments, const char *last)
{
    struct arena *arena = container->arena;
    struct names words = {0};
    names_add(arena, &words, container->program);
    /* Newer releases would keep the writes to the root in an overlay of their own, which the engine never sees. */
    names_add(arena, &words, "--overlay2=none");
    for (size_t i = 0; i < container->class_args.count; i++)
        names_add(arena, &words, container->class_args.items[i]);
    names_add(arena, &words, arena_format(arena, "--root=%s", container->root));
    if (container->systemd_cgroup)
        names_add(arena, &words, "--systemd-cgroup");
    if (container->host_network)
        names_add(arena, &words, "--network=host");
    for (; *arguments; arguments++)
        if (**arguments)
            names_add(arena, &words, *arguments);
    names_add(arena, &words, runsc_id(container, container->id));
    names_add(arena, &words, last);
    names_add(arena, &words, NULL);
    return words.items;
}

static const char *flag(const struct container *container, const char *name, const char *value)
{
    return value ? arena_format(container->arena, "--%s=%s", name, value) : "";
}

/* When runsc has the container's stdio, only its log file separates its own messages from the container's output. */
static const char *log_flag(const struct container *container)
{
    unlink(private_file(container, "log"));
    return flag(container, "log", private_file(container, "log"));
}

static int fail_as_logged(const struct container *container, const struct buffer *output, struct error *err)
{
    AUTO_BUFFER struct buffer log = {0};
    const char *message = output->length ? output->data : "it failed and gave no reason";
    const struct node *entry;
    read_file(AT_FDCWD, private_file(container, "log"), 1 << 20, &log, err);
    /* Each of runsc's processes may have appended a JSON object, with no separator. The first object has the cause. */
    const char *second = log.length ? strstr(log.data + 1, "{\"msg\":") : NULL;
    if (second)
        buffer_truncate(&log, (size_t)(second - log.data));
    if (json_parse(container->arena, &log, &entry, err) == 0)
        message = node_text(entry, "msg", message);
    if (strstr(message, "root network namespace"))
        return fail(err, ERROR_SANDBOX_FAILED,
                    "this runsc takes every network namespace on this kernel for the host's; give the container no "
                    "network, or " RUNSC_VETH_ADVICE);
    return fail(err, ERROR_SANDBOX_FAILED, "runsc: %.*s", (int)strcspn(message, "\n"), message);
}

static int call_runsc(const struct container *container, const char *const *words, const int *stdio, struct error *err)
{
    AUTO_BUFFER struct buffer output = {0};
    int exit_code =
        child_run(&(struct child){.path = container->program, .argv = words, .stdio = stdio, .timeout = RUNSC_TIMEOUT},
                  &output, err);
    if (exit_code > 0)
        fail_as_logged(container, &output, err);
    unlink(private_file(container, "log"));
    return exit_code == 0 ? 0 : -1;
}

/*
 * runsc changes the owner of its stdio to nobody, even if that is /dev/null, and writes a regular file from its start.
 * So it is given only pipes and sockets.
 */
static int open_streams(struct guest *guest, struct error *err)
{
    struct streams *streams = guest->driver_data = arena_alloc(guest->container->arena, 1, sizeof(*streams));
    *streams = (struct streams){{-1, -1, -1}};
    for (int fd = 0; fd < 3 && !guest->console_socket; fd++) {
        struct stat status;
        int ends[2];
        if (fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))) {
            streams->fds[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 3);
            continue;
        }
        if (pipe2(ends, O_CLOEXEC) < 0)
            return fail_errno(err, "cannot make a pipe");
        streams->fds[fd] = ends[fd != 0];
        guest->copiers[fd] = fd == 0 ? copier_start(fd, ends[1], true) : copier_start(ends[0], fd, false);
        close_fd(&ends[fd == 0]);
        if (guest->copiers[fd] < 0)
            return fail_errno(err, "cannot copy the container's streams");
    }
    return 0;
}

static const int *streams_of(const struct guest *guest)
{
    return guest->console_socket ? NULL : ((struct streams *)guest->driver_data)->fds;
}

static void close_streams(struct guest *guest)
{
    for (int fd = 0; guest->driver_data && fd < 3; fd++)
        close_fd(&((struct streams *)guest->driver_data)->fds[fd]);
}

static pid_t read_pid_file(const char *path)
{
    char text[32];
    return read_line_file(AT_FDCWD, path, text, sizeof(text)) < 0 ? 0 : (pid_t)strtol(text, NULL, 10);
}

static int create(struct guest *guest, struct error *err)
{
    const struct container *container = guest->container;
    const char *pid_file = private_file(container, "pid");
    const char *const *words =
        command(container,
                KEYS(log_flag(container), "--log-format=json", "create", flag(container, "bundle", container->path),
                     flag(container, "pid-file", pid_file), flag(container, "console-socket", guest->console_socket)),
                NULL);
    const struct node *config;
    if (read_json_file(container->arena, container_file(container, "config.json"), &config, err) < 0)
        return -1;
    const char *cgroup = node_text(node_get(config, "linux"), "cgroupsPath", "");
    const struct names missing = missing_cgroups(
        container->arena, *cgroup ? cgroup : arena_format(container->arena, "/%s", runsc_id(container, container->id)));
    if (open_streams(guest, err) < 0 || call_runsc(container, words, streams_of(guest), err) < 0) {
        remove_cgroups(&missing);
        return -1;
    }
    if ((guest->host_pid = read_pid_file(pid_file)) <= 0)
        return fail(err, ERROR_SANDBOX_FAILED, "%.300s wrote no pid file; make the class's path name runsc",
                    container->program);
    if (container->part == POD_MEMBER)
        return 0;
    /* The sandbox is now this process's child, and exits with the status of its first container. */
    if (waitid(P_PID, (id_t)guest->host_pid, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) < 0)
        return fail(err, ERROR_SANDBOX_FAILED,
                    "%.300s did not start the sandbox itself; make the class's path name runsc", container->program);
    guest->waiter = guest->host_pid;
    return 0;
}

/* Returns false if it cannot tell, in which case runsc examines the network namespace itself. */
static bool has_only_loopback(const struct guest *guest)
{
    AUTO_CLOSE int own = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int theirs =
        open(arena_format(guest->container->arena, "/proc/%d/ns/net", guest->host_pid), O_RDONLY | O_CLOEXEC);
    struct ifaddrs *all = NULL;
    if (own < 0 || theirs < 0 || setns(theirs, CLONE_NEWNET) < 0)
        return false;
    bool only_loopback = getifaddrs(&all) == 0;
    if (setns(own, CLONE_NEWNET) < 0)
        abort();
    for (const struct ifaddrs *one = all; one; one = one->ifa_next)
        only_loopback &= !(one->ifa_flags & IFF_UP) || (one->ifa_flags & IFF_LOOPBACK);
    freeifaddrs(all);
    return only_loopback;
}

/* `runsc wait` prints the status, and fails if the whole sandbox was killed. */
static int wait_for_member(const struct container *container)
{
    AUTO_BUFFER struct buffer output = {0};
    const struct node *answer;
    struct error err;
    close_all_except((const int[]){0, 1, 2}, 3);
    release_stdio();
    if (child_run(&(struct child){container->program, command(container, KEYS("wait"), NULL)}, &output, &err) != 0 ||
        json_parse(container->arena, &output, &answer, &err) < 0)
        return EXIT_SIGNAL_BASE + SIGKILL;
    return (int)node_unsigned(node_get(answer, "exitStatus"), EXIT_SIGNAL_BASE + SIGKILL);
}

static int start(struct guest *guest, struct error *err)
{
    const struct container *container = guest->container;
    bool member = container->part == POD_MEMBER;
    /* At `start`, runsc takes over the namespace's interfaces. If there are none, it can skip that work. */
    const char *network = !member && !container->host_network && has_only_loopback(guest) ? "--network=none" : "";
    const char *const *words =
        command(container, KEYS(network, log_flag(container), "--log-format=json", "start"), NULL);
    if (call_runsc(container, words, member ? streams_of(guest) : NULL, err) < 0)
        return -1;
    close_streams(guest);
    if (member && (guest->waiter = fork()) == 0)
        _exit(wait_for_member(container));
    return guest->waiter < 0 ? fail_errno(err, "cannot wait for the container") : 0;
}

static int by_number(const void *first, const void *second)
{
    uint64_t left = node_unsigned(((const struct member *)first)->value, 0);
    uint64_t right = node_unsigned(((const struct member *)second)->value, 0);
    return (left > right) - (left < right);
}

/* Linux sorts a process's supplementary groups, but gVisor lists them in the order given. */
static const struct node *with_sorted_groups(struct arena *arena, const struct node *process)
{
    const char *const *path = KEYS("user", "additionalGids");
    const struct node *given = node_find(process, path);
    if (node_count(given) < 2 || given->kind != NODE_LIST)
        return process;
    struct node *sorted = arena_alloc(arena, 1, sizeof(*sorted));
    *sorted = *given;
    sorted->members = arena_alloc(arena, given->count, sizeof(*given->members));
    memcpy(sorted->members, given->members, given->count * sizeof(*given->members));
    qsort(sorted->members, sorted->count, sizeof(*sorted->members), by_number);
    return node_with_path(arena, process, path, sorted);
}

static int execute(struct guest *guest, struct error *err)
{
    const struct container *container = guest->container;
    const char *process_file = private_file(container, "process"), *pid_file = private_file(container, "pid");
    unlink(process_file);
    unlink(pid_file);
    if (write_json_file(process_file, with_sorted_groups(container->arena, guest->process), err) < 0 ||
        open_streams(guest, err) < 0)
        return -1;
    AUTO_CLOSE int terminal = guest->console_socket ? console_create_and_send(guest->console_socket, false, err) : -1;
    if (guest->console_socket && terminal < 0)
        return -1;
    const int on_terminal[] = {terminal, terminal, terminal};
    const char *const *words =
        command(container,
                KEYS(log_flag(container), "--log-format=json", "exec", flag(container, "process", process_file),
                     flag(container, "internal-pid-file", pid_file)),
                NULL);
    guest->waiter = child_spawn(&(struct child){.path = container->program,
                                                .argv = words,
                                                .stdio = terminal < 0 ? streams_of(guest) : on_terminal},
                                err);
    close_streams(guest);
    if (guest->waiter < 0)
        return -1;
    bool ended = false;
    for (int64_t deadline = clock_now() + RUNSC_TIMEOUT; read_pid_file(pid_file) <= 0;) {
        if (ended || clock_now() > deadline)
            return fail_as_logged(container, &(struct buffer){0}, err);
        ended = child_ends_by(guest->waiter, clock_now() + 2 * MILLISECOND);
    }
    return 0;
}

static int send_signal(struct guest *guest, int number, bool all, struct error *err)
{
    const struct container *container = guest->container;
    struct arena *arena = container->arena;
    const char *target = all ? "--all" : "";
    if (guest->process)
        target = arena_format(arena, "--pid=%d", read_pid_file(private_file(container, "pid")));
    if (call_runsc(container, command(container, KEYS("kill", target), arena_format(arena, "%d", number)), NULL, err) ==
        0)
        return 0;
    return number == SIGKILL && guest->waiter > 0 && guest->waiter == guest->host_pid ? kill(guest->waiter, SIGKILL)
                                                                                      : -1;
}

static int set_paused(struct guest *guest, bool paused, struct error *err)
{
    if (guest->container->part == POD_MEMBER)
        return fail(err, ERROR_UNSUPPORTED, "gVisor can only pause a whole pod; pause its sandbox, %s",
                    guest->container->sandbox_id);
    return call_runsc(guest->container, command(guest->container, KEYS(paused ? "pause" : "resume"), NULL), NULL, err);
}

static void finish(struct guest *guest)
{
    close_streams(guest);
    if (guest->waiter > 0)
        kill(guest->waiter, SIGKILL);
    for (const char *const *kind = KEYS("process", "pid", "log"); *kind; kind++)
        unlink(private_file(guest->container, *kind));
}

/*
 * Newer releases of runsc mount an empty network namespace in their root, for their gofers to share, and never remove
 * it. Removing it is safe: running gofers keep theirs, and the next runsc makes another.
 */
static void remove_shared_namespace(const struct container *container)
{
    const char *path = arena_format(container->arena, "%s/null-netns", container->root);
    while (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        continue;
    unlink(path);
}

static int destroy(const struct container *container, struct error *err)
{
    const char *const *words = command(container, KEYS("delete", "--force"), NULL);
    /* If a container's sandbox has already gone, runsc deletes the container but reports failure, so try twice. */
    for (int tries = 1; call_runsc(container, words, NULL, err) < 0; tries++)
        if (tries == 2)
            return -1;
    remove_shared_namespace(container);
    /* A runsc that fails or is killed while it creates a container leaves files that it will not delete. */
    struct names entries = {0};
    list_directory(container->arena, AT_FDCWD, arena_format(container->arena, "%s/.", container->root), &entries);
    const char *id = runsc_id(container, container->id);
    for (size_t i = 0; i < entries.count; i++)
        if (starts_with(entries.items[i], id))
            unlink(arena_format(container->arena, "%s/%s", container->root, entries.items[i]));
    return 0;
}

static int inspect(const struct container *container, const struct command_line *cmdline, struct error *err)
{
    const char *interval = flag_value(&cmdline->flags, "interval", NULL);
    uint64_t milliseconds = 0;
    const struct document flags = {.name = NULL, .code = ERROR_INVALID_REQUEST, .arena = container->arena};
    struct field field = field_of_text(&flags, "--interval", interval);
    if (limit_read(&field, LIMIT_TIMEOUT, &milliseconds, err) < 0)
        return -1;
    interval = interval ? arena_format(container->arena, "--interval=%d", (int)((milliseconds + 999) / 1000)) : "";
    const char *const *words = command(
        container, KEYS(cmdline->verb_name, interval, flag_is_given(&cmdline->flags, "stats") ? "--stats" : ""), NULL);
    execv(container->program, (char *const *)words);
    return fail_errno(err, "cannot execute %.300s", container->program);
}

/* Returns the host's task limit that leaves room for `pids` processes in the container. 0 means no limit. */
static uint64_t host_tasks(uint64_t pids)
{
    const uint64_t kernel_tasks_max = 4194304;
    uint64_t tasks = pids && pids < kernel_tasks_max ? runsc_runtime.host_tasks(pids) : pids;
    return tasks < kernel_tasks_max ? tasks : kernel_tasks_max;
}

static int query_runsc(const struct container *container, const char *verb, struct buffer *output, struct error *err)
{
    const struct child runsc = {
        .path = container->program, .argv = KEYS(container->program, verb), .timeout = RUNSC_TIMEOUT};
    return child_run(&runsc, output, err);
}

static int check_update(const struct container *container, const struct node *resources, struct error *err)
{
    AUTO_BUFFER struct buffer help = {0};
    const struct node *config, *pids = node_find(resources, KEYS("pids", "limit"));
    if (read_json_file(container->arena, container_file(container, "config.json"), &config, err) < 0)
        return -1;
    uint64_t tasks = node_unsigned(node_find(config, KEYS("linux", "resources", "pids", "limit")), 0);
    if (pids && pids->text && strcmp(pids->text, "0") != 0 && host_tasks(node_unsigned(pids, 0)) != tasks)
        return fail(err, ERROR_UNSUPPORTED, "gVisor cannot change the pids limit of a container; make a new one");
    if (container->part == POD_MEMBER && !container->may_lose_limits && spec_limits_memory_or_cpu(resources))
        return fail(err, ERROR_UNSUPPORTED,
                    "gVisor cannot keep a memory or CPU limit on one container of a pod; limit the pod instead");
    if (query_runsc(container, "help", &help, err) < 0)
        return -1;
    if (!strstr(buffer_text(&help), "\tupdate "))
        return fail(err, ERROR_UNSUPPORTED,
                    "this runsc has no `update`; make a new container, or install a current release of gVisor");
    return 0;
}

static int send_update(const struct container *container, const struct node *resources, struct error *err)
{
    const char *file = private_file(container, "resources");
    const char *const *words = command(
        container, KEYS(log_flag(container), "--log-format=json", "update", flag(container, "resources", file)), NULL);
    unlink(file);
    int outcome = write_json_file(file, resources, err) < 0 ? -1 : call_runsc(container, words, NULL, err);
    unlink(file);
    return outcome;
}

static int update(const struct container *container, const struct node *resources, struct error *err)
{
    struct arena *arena = container->arena;
    const struct node *swap = node_find(resources, KEYS("memory", "swap"));
    struct error ignored;
    if (check_update(container, resources, err) < 0)
        return -1;
    resources = node_with(arena, resources, "pids", NULL);
    if (send_update(container, resources, err) == 0)
        return 0;
    /* runsc sets the memory limit first, which cgroup v1 refuses while the limit on memory and swap is lower. */
    if (!swap || send_update(container, node_with_path(arena, NULL, KEYS("memory", "swap"), swap), &ignored) < 0)
        return -1;
    return send_update(container, resources, err);
}

/* Takes only part of runsc's answer, because here runtier handles a container's hooks, seccomp and cgroups. */
static const struct node *features(const struct container *container, const struct node *known)
{
    struct arena *arena = container->arena;
    AUTO_BUFFER struct buffer output = {0};
    const struct node *own;
    struct error ignored;
    if (query_runsc(container, "features", &output, &ignored) != 0 || json_parse(arena, &output, &own, &ignored) < 0)
        return known;
    const char *const *const taken[] = {KEYS("ociVersionMin"), KEYS("ociVersionMax"), KEYS("mountOptions"),
                                        KEYS("linux", "namespaces"), KEYS("linux", "capabilities")};
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        if (node_find(own, taken[i]))
            known = node_with_path(arena, known, taken[i], node_find(own, taken[i]));
    return known;
}

/*
 * Unless some mount is at /tmp, runsc covers an empty /tmp with a tmpfs, whose files the engine never sees. runsc skips
 * a mount of a type that it does not know, so adding such a mount leaves /tmp a part of the root, as on runc.
 */
static const struct node *with_tmp_in_root(struct arena *arena, const struct node *config)
{
    const struct node *mounts = node_get(config, "mounts"), *mount = NULL;
    for (size_t i = 0; i < node_count(mounts); i++) {
        const char *destination = node_text(mounts->members[i].value, "destination", "");
        if (strcmp(path_clean(arena, arena_format(arena, "/%s", destination)), "/tmp") == 0)
            return config;
    }
    mount = node_with(arena, mount, "destination", node_of_text(arena, "/tmp"));
    mount = node_with(arena, mount, "type", node_of_text(arena, "part-of-root"));
    return node_with(arena, config, "mounts", node_appended(arena, mounts, mount));
}

static int adapt(struct container *container, const struct backend *backend, const struct node **config,
                 struct error *err)
{
    (void)backend;
    struct arena *arena = container->arena;
    const char *const *pids_path = KEYS("linux", "resources", "pids", "limit");
    uint64_t pids = node_unsigned(node_find(*config, pids_path), 0);
    /* `runsc update` crashes on a bundle without linux.resources. */
    if (!node_count(node_find(*config, KEYS("linux", "resources"))))
        *config = node_with_path(arena, *config, KEYS("linux", "resources"), node_with(arena, NULL, "pids", NULL));
    if (pids)
        *config = node_with_path(arena, *config, pids_path, node_of_number(arena, host_tasks(pids)));
    *config = with_tmp_in_root(arena, *config);
    *config = node_with(arena, *config, "process", with_sorted_groups(arena, node_get(*config, "process")));
    *config = spec_with_pod(arena, *config, container->part, runsc_id(container, container->sandbox_id));
    *config = node_with(arena, *config, "hooks", NULL);
    /*
     * The policy has accepted the loss of the label, or the container would have been refused. runsc would reject it.
     */
    *config = node_with_path(arena, *config, KEYS("process", "selinuxLabel"), NULL);
    return entry_install(arena, config, pids, &container->entry, err);
}

const struct driver gvisor_driver = {
    .differences = DIFFERENCE_TRAITS & ~TRAIT(PIDS_LIMIT),
    .adapt = adapt,
    .guest =
        &(const struct guest_operations){
            .create = create,
            .start = start,
            .exec = execute,
            .signal = send_signal,
            .set_paused = set_paused,
            .finish = finish,
            .destroy = destroy,
            .inspect = inspect,
            .update = update,
            .features = features,
            .skips_hooks = true,
            .shares_cgroup = true,
        },
};
