/* The program `runtier-oci`: an OCI runtime that lets the policy choose a real runtime for each container. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cmd/oci/containers/direct.h"
#include "cmd/oci/containers/lifecycle.h"
#include "cmd/oci/oci.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/base/version.h"

#define ROLE_PREFIX "runtier-oci-"

/* These are runc's exit codes. */
enum { EXIT_FAILED = 1, EXIT_EXEC_FAILED = 255 };

static const char *nonempty_env(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

/* Rootless Podman calls its runtime as root of a user namespace. */
static bool is_rootless(void)
{
    char map[256];
    return geteuid() != 0 ||
           (read_line_file(AT_FDCWD, "/proc/self/uid_map", map, sizeof(map)) == 0 && !strstr(map, " 4294967295"));
}

static void resolve_paths(struct invocation *invocation)
{
    struct command_line *cmdline = &invocation->cmdline;
    struct arena *arena = cmdline->arena;
    cmdline->rootless = is_rootless();
    const char *state = flag_value(&cmdline->globals, "state-dir", nonempty_env("RUNTIER_STATE_DIR"));
    const char *runtime =
        cmdline->rootless && nonempty_env("XDG_RUNTIME_DIR") ? nonempty_env("XDG_RUNTIME_DIR") : "/run";
    const char *root = flag_value(&cmdline->globals, "root",
                                  state ? arena_format(arena, "%s/containers", state)
                                        : arena_format(arena, "%s/runtier-oci", runtime));
    AUTO_FREE char *here = root[0] == '/' ? NULL : getcwd(NULL, 0);
    cmdline->root = path_clean(arena, arena_format(arena, "%s/%s", here ? here : "", root));
    if (!state && cmdline->rootless && nonempty_env("HOME"))
        state = arena_format(arena, "%s/.local/state/runtier", nonempty_env("HOME"));
    invocation->state_path = state ? state : DEFAULT_STATE_PATH;
    invocation->policy_path = flag_value(&cmdline->globals, "policy", nonempty_env("RUNTIER_POLICY"));
}

/*
 * containerd takes the last line of the log, and Podman reads all of it as one object, so only one message is written.
 */
static void report_error(const struct command_line *cmdline, const char *message)
{
    const char *path = flag_value(&cmdline->globals, "log", NULL);
    AUTO_CLOSE int log = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
    bool as_json = strcmp(flag_value(&cmdline->globals, "log-format", "text"), "json") == 0;
    AUTO_BUFFER struct buffer line = {0};
    char now[32];
    strftime(now, sizeof(now), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    if (!as_json)
        buffer_format(&line, "time=\"%s\" level=error msg=", now);
    struct json json = json_to_buffer(&line, JSON_COMPACT);
    if (as_json) {
        json_object(&json, NULL);
        json_string(&json, "level", "error");
        json_string(&json, "msg", message);
        json_string(&json, "time", now);
        json_object_end(&json);
    } else {
        json_string(&json, NULL, message);
    }
    json_finish(&json);
    buffer_add(&line, "\n");
    if (log >= 0)
        write_all(log, line.data, line.length);
    fprintf(stderr, "%s\n", log < 0 && as_json ? strtok(line.data, "\n") : message);
}

static int act_on_container(const struct invocation *invocation, struct error *err)
{
    const struct command_line *cmdline = &invocation->cmdline;
    struct container container;
    if (container_init(cmdline->arena, cmdline->root, cmdline->operands.items[0], &container, err) < 0)
        return -1;
    if (container_load(&container, err) < 0) {
        /* A `create` that was killed before it wrote the record has started no runtime. */
        bool forced = cmdline->verb == VERB_DELETE && flag_is_given(&cmdline->flags, "force");
        return forced && err->code == ERROR_COMMAND_NOT_FOUND ? container_remove_record(&container, err) : -1;
    }
    const struct driver *driver = driver_of(container.backend_name);
    if (!driver)
        return fail(err, ERROR_UNSUPPORTED, "this runtier-oci lacks the container's backend, %.100s",
                    container.backend_name);
    if (cmdline->verb == VERB_EXEC && check_exec(invocation, &container, err) < 0)
        return -1;
    if (cmdline->verb == VERB_STATE && container.rewritten) {
        const struct node *state;
        if (state_of(&container, &state, err) < 0)
            return -1;
        print_json(state);
        return 0;
    }
    return driver->guest ? lifecycle_run(&container, driver->guest, cmdline, err)
                         : direct_run(&container, cmdline, err);
}

static int dispatch(struct invocation *invocation, struct error *err)
{
    const struct command_line *cmdline = &invocation->cmdline;
    if (flag_is_given(&cmdline->globals, "version")) {
        puts("runtier-oci version " RUNTIER_VERSION "\ncommit: v" RUNTIER_VERSION "\nspec: 1.0.2");
        return 0;
    }
    if (flag_is_given(&cmdline->globals, "help") || flag_is_given(&cmdline->flags, "help") ||
        cmdline->verb == VERB_NONE) {
        fputs(command_line_usage(cmdline->arena, cmdline->verb), stdout);
        return 0;
    }
    resolve_paths(invocation);
    switch (cmdline->verb) {
    case VERB_CREATE:
    case VERB_RUN:
    case VERB_RESTORE:
        return verb_create(invocation, err);
    case VERB_LIST:
        return verb_list(cmdline, err);
    case VERB_FEATURES:
        return verb_features(invocation, err);
    case VERB_SPEC:
        return verb_spec(invocation, err);
    default:
        return act_on_container(invocation, err);
    }
}

int main(int argc, char **argv)
{
    /*
     * If stdio were left closed, the next file opened, perhaps the audit log, would become one of the container's
     * streams.
     */
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return EXIT_FAILED;
    if (argc < 1)
        return EXIT_FAILED;
    signal(SIGCHLD, SIG_DFL);

    CLEANUP(arena_free) struct arena arena = {0};
    const char *name = basename(argv[0]);
    struct invocation invocation = {.named_role = starts_with(name, ROLE_PREFIX) ? name + strlen(ROLE_PREFIX) : NULL};
    struct error err = {0};
    int exit_code = command_line_parse(&arena, (const char *const *)argv + 1, &invocation.cmdline, &err) < 0
                        ? -1
                        : dispatch(&invocation, &err);
    if (exit_code >= 0)
        return fflush(stdout) == 0 ? exit_code : EXIT_FAILED;
    /* Engines match on runc's messages, sometimes on the whole text. So only runtier's own messages get a prefix. */
    report_error(&invocation.cmdline, err.code >= ERROR_INVALID_POLICY && err.code != ERROR_COMMAND_NOT_FOUND
                                          ? arena_format(&arena, "runtier-oci: %s", err.message)
                                          : err.message);
    return invocation.cmdline.verb == VERB_EXEC ? EXIT_EXEC_FAILED : EXIT_FAILED;
}
