#include "backends/local/shim_driver.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/local/cgroup_nest.h"
#include "backends/local/shim/client.h"
#include "backends/local/shim/journal.h"
#include "bundles/image.h"
#include "bundles/stage.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

#define SOCKETS "/run/runtier"
/* Go's syslog client tries this after /dev/log, which may be missing or lead into the host's /run. */
#define SYSLOG "/run/syslog"

struct driver {
    const struct launch *launch;
    struct shim shim;
    Pb__Process task;
    struct shim_call wait;
};

/* The bundle is also mounted outside /dev, since Kata mistakes any source beneath /dev for a device. */
static int make_private_run(struct error *err)
{
    AUTO_CLOSE int host_log = open("/dev/log", O_PATH | O_CLOEXEC);
    AUTO_FREE char *host_log_path = xformat("/proc/self/fd/%d", host_log);
    if (mount("tmpfs", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0 || mkdir(SOCKETS, 0700) < 0 ||
        mkdir(STAGE_ALIAS, 0755) < 0 || mount(STAGE_PATH, STAGE_ALIAS, NULL, MS_BIND | MS_REC, NULL) < 0 ||
        mount(NULL, "/run", NULL, MS_SHARED, NULL) < 0)
        return fail_errno(err, "cannot give the shim a private /run");
    /* Kata's Go shim reports to syslog why a guest did not boot. */
    if (host_log >= 0 && mknod(SYSLOG, S_IFREG | 0600, 0) == 0 && mount(host_log_path, SYSLOG, NULL, MS_BIND, NULL) < 0)
        unlink(SYSLOG);
    return 0;
}

static int create_task(struct driver *driver, int64_t deadline, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    Pb__RuntimeOptions options = PB__RUNTIME_OPTIONS__INIT;
    Pb__Any wrapped = PB__ANY__INIT;
    Pb__CreateTask create = PB__CREATE_TASK__INIT;
    create.id = driver->task.id;
    create.bundle = STAGE_ALIAS;
    /* A pipe opened through /proc works like the FIFO that a shim expects, so nothing has to be copied in between. */
    char **const paths[] = {&create.stdin_path, &create.stdout_path, &create.stderr_path};
    for (int stream = 0; stream < 3; stream++)
        *paths[stream] = arena_format(&arena, "/proc/%d/fd/%d", getpid(), stream);
    if (driver->launch->class->config) {
        options.config_path = (char *)driver->launch->class->config;
        wrapped.type_url = "runtimeoptions.v1.Options";
        wrapped.value = message_pack(&arena, &options.base);
        create.options = &wrapped;
    }
    return shim_call(&driver->shim, "Create", &create.base, NULL, deadline, err);
}

static int start_task(struct driver *driver, struct error *err)
{
    const struct launch *launch = driver->launch;
    int64_t deadline = clock_now() + (int64_t)launch->class->start_timeout_ms * MILLISECOND;
    const char *syslog = access(SYSLOG, F_OK) == 0 ? NULL : SYSLOG;
    struct shim_settings settings = {.program = launch->program,
                                     .args = launch->class->args,
                                     .id = launch->id,
                                     .bundle = STAGE_ALIAS,
                                     .sockets = SOCKETS,
                                     .syslog = syslog,
                                     .cancel = launch->backend_fd};
    if (shim_start(&driver->shim, &settings, deadline, err) < 0 || create_task(driver, deadline, err) < 0 ||
        shim_call(&driver->shim, "Start", &driver->task.base, NULL, deadline, err) < 0)
        return -1;
    return shim_send(&driver->shim, &driver->wait, "Wait", &driver->task.base, INT64_MAX, err);
}

static void notify(const struct driver *driver, enum backend_notice notice)
{
    send(driver->launch->backend_fd, &(char){(char)notice}, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void describe_ending(const struct shim_call *wait, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    ProtobufCBinaryData answer = {wait->answer.length, (uint8_t *)wait->answer.data};
    const Pb__Waited *waited = wait->status ? NULL : message_unpack(&arena, &pb__waited__descriptor, answer);
    if (waited)
        error_set(err, ERROR_SANDBOX_FAILED, "the shim says that its task ended with status %u", waited->exit_status);
    else
        error_set(err, ERROR_SANDBOX_FAILED, "Wait: the shim says: %.600s", buffer_text(&wait->answer));
}

/*
 * Returns once the supervisor is done with the sandbox. Until then the task's cgroups must stay, so that they can be
 * read.
 */
static void watch_task(struct driver *driver)
{
    struct shim *shim = &driver->shim;
    struct error err = {0};
    bool ended = false;
    for (uint64_t reported = 0; err.code != ERROR_CANCELLED;) {
        bool failed = shim_pump(shim, -1, INT64_MAX, &err) < 0 && err.code != ERROR_CANCELLED;
        for (; reported < shim->events.oom_kills; reported++)
            notify(driver, NOTICE_OOM_KILL);
        if (ended || (!failed && !driver->wait.answered))
            continue;
        ended = true;
        if (!failed)
            describe_ending(&driver->wait, &err);
        dprintf(STDERR_FILENO, "%s\n", err.message);
        notify(driver, NOTICE_ENDED);
    }
}

/*
 * The keeper would kill every process anyway. This lets the shim remove anything that it made which runtier does not
 * know of.
 */
static void end_task(struct driver *driver, bool started)
{
    struct shim *shim = &driver->shim;
    int64_t half = BACKEND_STOP_SECONDS * SECOND / 2, deadline = clock_now() + half;
    struct error ignored;
    Pb__Kill kill_all = PB__KILL__INIT;
    kill_all.id = driver->task.id;
    kill_all.signal = SIGKILL;
    kill_all.all = true;
    shim->settings.cancel = -1;
    if (started && !driver->wait.answered)
        shim_call(shim, "Kill", &kill_all.base, NULL, deadline, &ignored);
    while (started && !driver->wait.answered && shim->connection >= 0 && shim_pump(shim, -1, deadline, &ignored) >= 0)
        continue;
    if (started && shim_call(shim, "Delete", &driver->task.base, NULL, deadline, &ignored) == 0)
        shim_call(shim, "Shutdown", &driver->task.base, NULL, deadline + half, &ignored);
    else if (shim->service)
        shim_clear_crashed(shim, deadline + half, &ignored);
}

static _Noreturn void driver_main(const struct launch *launch, int journal, int report)
{
    struct driver driver = {launch, .task = PB__PROCESS__INIT};
    struct error err;
    driver.task.id = (char *)launch->id;
    signal(SIGPIPE, SIG_IGN);
    if (launch->class->backend->kernel == KERNEL_GUEST)
        journal_relay_start(journal);
    bool started = start_task(&driver, &err) == 0;
    /* runtime-rs logs the hypervisor's reason just after it has answered. */
    if (!started && launch->class->backend->kernel == KERNEL_GUEST && err.code != ERROR_CANCELLED)
        clock_sleep(SECOND / 2);
    write_all(report, started ? &(struct error){0} : &err, sizeof(err));
    if (started)
        watch_task(&driver);
    end_task(&driver, started);
    _exit(0);
}

/*
 * A guest's file server creates each file under the ids of the guest's process, and so loses its own capabilities. But
 * a job's root has an ordinary id in the guest, and could then create nothing in another user's directory. The guest's
 * kernel has checked the permissions already. A program that is executed under another user still loses them all.
 */
static int let_file_server_act_for_root(const struct launch *launch, struct error *err)
{
    if (launch->class->backend->kernel != KERNEL_GUEST || !launch->image->user.is_nested)
        return 0;
    int bits = prctl(PR_GET_SECUREBITS, 0, 0, 0, 0);
    if (bits < 0 || prctl(PR_SET_SECUREBITS, bits | SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0)
        return fail_errno(err, "cannot let the guest's file server act for the job's root");
    return 0;
}

int start_under_shim(const struct launch *launch, struct error *err)
{
    struct launch nested = *launch;
    nested.cgroup_path = "/task";
    int ends[2];
    AUTO_CLOSE int journal = journal_connect();
    if (stage_bundle(&nested, err) < 0 || make_private_run(err) < 0 ||
        cgroup_nest(launch->mounts, launch->cgroup_path, err) < 0 || let_file_server_act_for_root(launch, err) < 0)
        return -1;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    pid_t driver = fork();
    if (driver == 0)
        driver_main(&nested, journal, ends[1]);
    close_fd(&ends[1]);
    if (driver < 0)
        return fail_errno(err, "cannot start the shim's driver");
    if (read(ends[0], err, sizeof(*err)) != (ssize_t)sizeof(*err))
        return fail(err, ERROR_SANDBOX_FAILED, "the shim's driver was killed");
    return err->code == ERROR_NONE ? 0 : -1;
}
