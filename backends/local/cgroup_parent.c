#include "backends/local/cgroup_parent.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "runtime/base/clock.h"
#include "runtime/base/field.h"
#include "runtime/base/process.h"
#include "runtime/base/user.h"

#define UNIT "runtier-sandboxes.service"
#define SYSTEM_SLICE "system.slice"
#define USER_SLICE "app.slice"

enum { UNIT_START_SECONDS = 30 };

/*
 * systemd removes a unit that has no process, so one sleeps in it. On v2 that must be in a child cgroup, or the unit
 * could not hand controllers down. The parent is made last, which tells runs that the unit is ready.
 */
static const char start_on_v2[] = "cd \"" CGROUP_ROOT "$(sed -n 's/^0:://p' /proc/self/cgroup)\" && mkdir -p idle && "
                                  "echo 0 >idle/cgroup.procs && mkdir -p ." CGROUP_PLAIN_PARENT " && cd / && "
                                  "{ sleep infinity & }";
static const char start_on_v1[] = "sleep infinity &";

static const char *const unit_settings[] = {
    "--unit=" UNIT,
    "--description=runtier sandboxes",
    "--collect",
    "--property=Delegate=yes",
    /* With no main process, the unit lasts as long as any sandbox does, even if the sleeping process dies. */
    "--property=Type=forking",
    "--property=GuessMainPID=no",
    /*
     * Stopping the unit would kill jobs, as at shutdown while a server drains them, or when an upgrade restarts
     * services.
     */
    "--property=DefaultDependencies=no",
    "--property=RefuseManualStop=yes",
    /* Each sandbox has limits of its own, and reaching them must not end the others. */
    "--property=OOMPolicy=continue",
    "--property=TasksMax=infinity",
};

/*
 * systemd is recognised by its init.scope. Without root, the visible tree is the delegated one, which may belong to a
 * user's systemd.
 */
const char *cgroup_parent(void)
{
    if (access("/run/systemd/system", F_OK) < 0 ||
        (access(CGROUP_ROOT "/init.scope", F_OK) < 0 && access(CGROUP_ROOT "/systemd/init.scope", F_OK) < 0))
        return CGROUP_PLAIN_PARENT;
    return user_id() != 0 ? "/" USER_SLICE "/" UNIT CGROUP_PLAIN_PARENT : "/" SYSTEM_SLICE "/" UNIT CGROUP_PLAIN_PARENT;
}

static bool unit_is_ready(struct arena *arena, const struct mount_table *mounts, const char *parent)
{
    if (cgroups_are_unified(mounts))
        return access(arena_format(arena, CGROUP_ROOT "%s", parent), F_OK) == 0;
    int unit_length = (int)(strlen(parent) - strlen(CGROUP_PLAIN_PARENT));
    /* A controller that is not mounted is reported when the sandbox's cgroup is made. */
    for (const char *const *controller = KEYS("memory", "pids", "cpu", "cpuacct"); *controller; controller++) {
        const char *root = cgroup_v1_root(mounts, *controller, &(struct error){0});
        if (root && access(arena_format(arena, "%s%.*s", root, unit_length, parent), F_OK) < 0)
            return false;
    }
    return true;
}

static struct names start_command(struct arena *arena, const char *program, bool unified)
{
    struct names command = {0};
    /* systemd-run finds a user's systemd by this variable, which some parents, such as MCP clients, do not pass on. */
    if (user_is_namespaced() && !getenv("XDG_RUNTIME_DIR")) {
        names_add(arena, &command, "/usr/bin/env");
        names_add(arena, &command, arena_format(arena, "XDG_RUNTIME_DIR=/run/user/%u", user_id()));
    }
    names_add(arena, &command, program);
    names_add(arena, &command, user_is_namespaced() ? "--user" : "--system");
    names_add(arena, &command, user_is_namespaced() ? "--slice=" USER_SLICE : "--slice=" SYSTEM_SLICE);
    for (size_t i = 0; i < COUNT_OF(unit_settings); i++)
        names_add(arena, &command, unit_settings[i]);
    names_add(arena, &command, "/bin/sh");
    names_add(arena, &command, "-c");
    names_add(arena, &command, unified ? start_on_v2 : start_on_v1);
    names_add(arena, &command, NULL);
    return command;
}

int cgroup_parent_prepare(const struct mount_table *mounts, const char *parent, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_BUFFER struct buffer output = {0};
    if (strcmp(parent, CGROUP_PLAIN_PARENT) == 0 || unit_is_ready(&arena, mounts, parent))
        return 0;
    const char *program = find_program(&arena, "systemd-run");
    if (!program)
        return fail(err, ERROR_SYSTEM, "systemd manages this host's cgroups, but systemd-run is not in PATH");

    struct error failure = {.message = "its cgroup did not appear"};
    int64_t deadline = clock_now() + UNIT_START_SECONDS * SECOND;
    run_for_output(start_command(&arena, program, cgroups_are_unified(mounts)).items, deadline, &output, &failure);
    /*
     * If several runs start at once, one starts the unit, and the others are told that it "already exists" or the like.
     */
    bool is_starting = strstr(buffer_text(&output), "already") != NULL;
    while (!unit_is_ready(&arena, mounts, parent)) {
        if (!is_starting || clock_now() > deadline)
            return fail(err, ERROR_SYSTEM,
                        "systemd gave runtier no cgroup for its sandboxes (%.200s: %.*s); see `systemctl%s status " UNIT
                        "`",
                        failure.message, (int)strcspn(buffer_text(&output), "\n"), buffer_text(&output),
                        user_is_namespaced() ? " --user" : "");
        clock_sleep(2 * MILLISECOND);
    }
    return 0;
}
