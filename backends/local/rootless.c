#include "backends/local/rootless.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pwd.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/local/cgroup.h"
#include "bundles/host_ids.h"
#include "runtime/base/clock.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/user.h"
#include "runtime/wire/layout.h"

#define NO_LIMITS "no memory, CPU or process limit can be enforced without root, since "

enum { SUBORDINATE_IDS_NEEDED = 65536, ID_FILE_MAX = 16 << 20, MAPPING_SECONDS = 30 };

struct id_kind {
    const char *file, *tool;
    uint32_t own, first;
};

static bool may_write(struct arena *arena, const char *cgroup)
{
    return access(arena_format(arena, "%s/cgroup.procs", cgroup), W_OK) == 0 && access(cgroup, W_OK) == 0;
}

static bool lists_controllers(struct arena *arena, const char *cgroup, const char *file, const char **missing)
{
    char line[256] = "";
    read_line_file(AT_FDCWD, arena_format(arena, "%s/%s", cgroup, file), line, sizeof(line));
    for (const char *const *name = KEYS("memory", "pids", "cpu"); (*missing = *name); name++)
        if (!strstr(arena_format(arena, " %s ", line), arena_format(arena, " %s ", *name)))
            return false;
    return true;
}

/*
 * Finds the topmost cgroup above this process that the user owns, since the user can move processes only beneath such a
 * one.
 */
static const char *find_delegated_cgroup(struct arena *arena, struct error *err)
{
    struct statfs tree;
    char own[4096] = "";
    const char *top = NULL, *missing;
    if (statfs(CGROUP_ROOT, &tree) < 0 || tree.f_type != CGROUP2_SUPER_MAGIC) {
        error_set(err, ERROR_SYSTEM, NO_LIMITS "this host does not have cgroup v2 alone");
        return NULL;
    }
    read_line_file(AT_FDCWD, "/proc/self/cgroup", own, sizeof(own));
    const char *line = strstr(own, "0::/");
    char *path = arena_format(arena, CGROUP_ROOT "%s", line ? line + strlen("0::") : "");
    for (; strlen(path) >= strlen(CGROUP_ROOT) && may_write(arena, path); *strrchr(path, '/') = '\0')
        top = arena_string(arena, path);
    if (!top)
        error_set(err, ERROR_SYSTEM,
                  NO_LIMITS "this process is in no cgroup that is delegated to you (under systemd, start it "
                            "with `systemd-run --user --scope`)");
    else if (!lists_controllers(arena, top, "cgroup.controllers", &missing))
        error_set(err, ERROR_SYSTEM,
                  "the %s limit cannot be enforced without root, since that controller is not delegated to %.300s",
                  missing, top);
    else
        return top;
    return NULL;
}

/* A cgroup can enable controllers for its children only once it has no process of its own. */
static int enable_controllers(struct arena *arena, const char *top, struct error *err)
{
    static const char wanted[] = "+memory +pids +cpu";
    const char *missing;
    AUTO_CLOSE int dir = open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lists_controllers(arena, top, "cgroup.subtree_control", &missing) ||
        cgroup_write(dir, "cgroup.subtree_control", wanted) == 0)
        return 0;
    if (make_directories(dir, "runtier-supervisor", 0755, err) == 0 &&
        cgroup_write(dir, "runtier-supervisor/cgroup.procs", "0") == 0 &&
        cgroup_write(dir, "cgroup.subtree_control", wanted) == 0)
        return 0;
    return fail(err, ERROR_SYSTEM, NO_LIMITS "%.300s has other processes in it (move them into a cgroup beneath it)",
                top);
}

static int find_subordinate_ids(struct arena *arena, struct id_kind *kind, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct passwd *user = getpwuid(geteuid());
    const char *number = arena_format(arena, "%u", geteuid());
    read_file(AT_FDCWD, kind->file, ID_FILE_MAX, &text, err);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *owner = strsep(&line, ":"), *first = strsep(&line, ":");
        bool ours = strcmp(owner, number) == 0 || (user && strcmp(owner, user->pw_name) == 0);
        if (!ours || !line || strtoul(line, NULL, 10) < SUBORDINATE_IDS_NEEDED)
            continue;
        kind->first = (uint32_t)strtoul(first, NULL, 10);
        if ((kind->tool = find_program(arena, kind->tool)))
            return 0;
        return fail(err, ERROR_SYSTEM,
                    "a job cannot be given a user of its own without root, since newuidmap and newgidmap are "
                    "not installed (on Debian: uidmap)");
    }
    return fail(err, ERROR_SYSTEM,
                "a job cannot be given a user of its own without root, since %s gives you no range of %d ids",
                kind->file, SUBORDINATE_IDS_NEEDED);
}

static void add_range(struct arena *arena, struct names *command, uint32_t inside, uint32_t *outside, uint32_t count)
{
    for (const uint32_t *number = (const uint32_t[]){inside, *outside, count}, *end = number + 3; number < end;
         number++)
        names_add(arena, command, arena_format(arena, "%u", *number));
    *outside += count;
}

static int map_ids(struct arena *arena, struct id_kind kind, pid_t process, struct error *err)
{
    AUTO_BUFFER struct buffer output = {0};
    struct names command = {0};
    names_add(arena, &command, kind.tool);
    names_add(arena, &command, arena_format(arena, "%d", process));
    add_range(arena, &command, 0, &kind.own, 1);
    /* gVisor runs its own kernel under these ids. */
    add_range(arena, &command, OVERFLOW_ID - 1, &kind.first, 2);
    add_range(arena, &command, broker_host_id(HOST_IDS_FIRST), &kind.first, ROOTLESS_ID_BLOCKS);
    for (uint32_t block = 0; block < ROOTLESS_ID_BLOCKS; block++)
        add_range(arena, &command, HOST_IDS_FIRST + block * SANDBOX_ID_COUNT, &kind.first, ROOTLESS_IDS_PER_BLOCK);
    names_add(arena, &command, NULL);
    if (run_for_output(command.items, clock_now() + MAPPING_SECONDS * SECOND, &output, err) < 0)
        return fail(err, ERROR_SYSTEM, "%s failed: %.300s", kind.tool, buffer_text(&output));
    return 0;
}

/* The maps must be written from outside the namespace, by a child that stays there. */
static int enter_user_namespace(struct arena *arena, const struct id_kind kinds[2], struct error *err)
{
    int ready[2], outcome[2];
    if (pipe2(ready, O_CLOEXEC) < 0 || pipe2(outcome, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    AUTO_CLOSE int go = ready[1], report = outcome[0];
    pid_t self = getpid(), mapper = fork();
    if (mapper == 0) {
        close_fd(&go);
        bool mapped = read(ready[0], &(char){0}, 1) == 1 && map_ids(arena, kinds[0], self, err) == 0 &&
                      map_ids(arena, kinds[1], self, err) == 0;
        _exit(write_all(outcome[1], mapped ? &(struct error){0} : err, sizeof(*err)) < 0);
    }
    close_fd(&ready[0]);
    close_fd(&outcome[1]);
    user_remember();
    if (mapper < 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 || write_all(go, "", 1) < 0 ||
        TEMP_FAILURE_RETRY(read(report, err, sizeof(*err))) != (ssize_t)sizeof(*err))
        error_set_errno(err, "a job cannot be isolated without root, since this user may not make a user namespace");
    close_fd(&go);
    if (mapper > 0)
        TEMP_FAILURE_RETRY(waitpid(mapper, NULL, 0));
    return err->code == ERROR_NONE ? 0 : -1;
}

int rootless_enter(struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct id_kind kinds[] = {{"/etc/subuid", "newuidmap", geteuid()}, {"/etc/subgid", "newgidmap", getegid()}};
    const char *cgroup = find_delegated_cgroup(&arena, err);
    if (!cgroup || find_subordinate_ids(&arena, &kinds[0], err) < 0 ||
        find_subordinate_ids(&arena, &kinds[1], err) < 0 || enable_controllers(&arena, cgroup, err) < 0 ||
        enter_user_namespace(&arena, kinds, err) < 0) {
        const struct error cause = *err;
        return fail(err, ERROR_SYSTEM,
                    "%.1500s. Run runtier with sudo, or send jobs to root's `runtier serve` with --socket",
                    cause.message);
    }
    if (mount(cgroup, CGROUP_ROOT, NULL, MS_BIND, NULL) < 0)
        return fail_errno(err, "cannot use the delegated cgroup %.300s", cgroup);
    return 0;
}
