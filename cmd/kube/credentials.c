#include "cmd/kube/credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/process.h"
#include "runtime/wire/layout.h"

enum { PLUGIN_OUTPUT_MAX = 1 << 20, READ_BYTES = 16 << 10 };

struct answer {
    struct error error;
    struct credentials credentials;
};

/* What a plugin finds in KUBERNETES_EXEC_INFO. */
static void describe_call(struct buffer *out, const struct cluster *cluster, const struct node *plugin)
{
    struct json json = json_to_buffer(out, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "kind", "ExecCredential");
    json_string(&json, "apiVersion", node_text(plugin, "apiVersion", ""));
    json_object(&json, "spec");
    json_bool(&json, "interactive", false);
    if (node_is_true(node_get(plugin, "provideClusterInfo"))) {
        json_object(&json, "cluster");
        json_string(&json, "server", cluster->server);
        if (cluster->authority)
            json_base64(&json, "certificate-authority-data", cluster->authority, strlen(cluster->authority));
        json_object_end(&json);
    }
    json_object_end(&json);
    json_object_end(&json);
    json_finish(&json);
}

static _Noreturn void become_plugin(const struct cluster *cluster, const char *program, const int outputs[2])
{
    struct arena arena = {0};
    struct buffer call = {0};
    const struct node *plugin = node_get(cluster->user, "exec"), *env = node_get(plugin, "env");
    struct names arguments = node_names(&arena, node_get(plugin, "args")), argv = {0};
    names_add(&arena, &argv, program);
    for (size_t i = 0; i < arguments.count; i++)
        names_add(&arena, &argv, arguments.items[i]);
    names_add(&arena, &argv, NULL);
    for (size_t i = 0; i < node_count(env); i++)
        setenv(node_text(env->members[i].value, "name", ""), node_text(env->members[i].value, "value", ""), 1);
    describe_call(&call, cluster, plugin);
    setenv("KUBERNETES_EXEC_INFO", call.data, 1);
    reset_signals();
    if (setsid() >= 0 && dup2(outputs[0], STDOUT_FILENO) >= 0 && dup2(outputs[1], STDERR_FILENO) >= 0)
        execv(program, (char *const *)argv.items);
    _exit(EXIT_NOT_FOUND);
}

/* Reads until the plugin has exited, since a daemon that it starts may keep the pipes open. */
static bool read_until_exit(pid_t child, struct pollfd pipes[2], struct buffer outputs[2], int64_t deadline)
{
    enum { EXIT_CHECK_MS = 5 };
    while (clock_now() < deadline && outputs[0].length + outputs[1].length < PLUGIN_OUTPUT_MAX) {
        siginfo_t ended = {0};
        waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT);
        if (poll(pipes, 2, ended.si_pid ? 0 : EXIT_CHECK_MS) == 0 && ended.si_pid)
            return true;
        for (int i = 0; i < 2; i++) {
            ssize_t got =
                pipes[i].revents ? read(pipes[i].fd, buffer_reserve(&outputs[i], READ_BYTES), READ_BYTES) : -1;
            if (got > 0)
                buffer_commit(&outputs[i], (size_t)got);
            else if (got == 0)
                close_fd(&pipes[i].fd);
        }
    }
    return false;
}

static int run_plugin(const struct cluster *cluster, const char *program, int64_t deadline, struct buffer outputs[2],
                      struct error *err)
{
    int out[2] = {-1, -1}, errors[2] = {-1, -1}, status = -1;
    pid_t child = pipe2(out, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC) < 0 ? -1 : fork();
    if (child == 0)
        become_plugin(cluster, program, (const int[]){out[1], errors[1]});
    close_fd(&out[1]);
    close_fd(&errors[1]);
    struct pollfd pipes[] = {{out[0], POLLIN, 0}, {errors[0], POLLIN, 0}};
    bool has_ended = child > 0 && read_until_exit(child, pipes, outputs, deadline);
    close_fd(&pipes[0].fd);
    close_fd(&pipes[1].fd);
    if (child < 0)
        return fail_errno(err, "cannot start the credential plugin");
    if (!has_ended) {
        kill(-child, SIGKILL);
        kill(child, SIGKILL);
    }
    waitpid(child, &status, 0);
    if (status != 0)
        return fail(err, ERROR_TIER_UNAVAILABLE, "the credential plugin %.200s %s: %.500s", program,
                    has_ended ? "failed" : "did not finish in time", buffer_text(&outputs[1]));
    return 0;
}

static int ask_plugin(struct arena *arena, const struct cluster *cluster, int64_t deadline, const struct node **status,
                      struct error *err)
{
    const struct node *plugin = node_get(cluster->user, "exec"), *reply = NULL;
    const char *command = node_text(plugin, "command", "");
    const char *program = find_program(arena, strchr(command, '/') ? cluster_path(arena, cluster, command) : command);
    if (!program)
        return fail(err, ERROR_TIER_UNAVAILABLE, "the kubeconfig's credential plugin %.200s is not installed. %.400s",
                    command, node_text(plugin, "installHint", "Install it"));
    struct buffer outputs[2] = {0};
    int outcome = run_plugin(cluster, program, deadline, outputs, err);
    /* The parser's own message could quote the token. */
    if (outcome == 0 && (json_parse(arena, &outputs[0], &reply, err) < 0 || !(*status = node_get(reply, "status"))))
        outcome = fail(err, ERROR_TIER_UNAVAILABLE, "the credential plugin %.200s printed no ExecCredential", program);
    buffer_free(&outputs[0]);
    buffer_free(&outputs[1]);
    return outcome;
}

static bool copy_value(char *out, size_t size, const char *value)
{
    return (size_t)snprintf(out, size, "%s", value ? value : "") < size;
}

static int gather(const struct cluster *cluster, int64_t deadline, struct credentials *out, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *user = cluster->user, *status = NULL;
    const char *token, *certificate, *key;
    if (cluster_read_value(&arena, cluster, user, NULL, "tokenFile", &token, err) < 0 ||
        cluster_read_value(&arena, cluster, user, "client-certificate-data", "client-certificate", &certificate, err) <
            0 ||
        cluster_read_value(&arena, cluster, user, "client-key-data", "client-key", &key, err) < 0 ||
        (node_count(node_get(user, "exec")) && ask_plugin(&arena, cluster, deadline, &status, err) < 0))
        return -1;
    if (!copy_value(out->token, sizeof(out->token),
                    node_text(status, "token", token ? token : node_text(user, "token", NULL))) ||
        !copy_value(out->certificate, sizeof(out->certificate),
                    node_text(status, "clientCertificateData", certificate)) ||
        !copy_value(out->key, sizeof(out->key), node_text(status, "clientKeyData", key)))
        return fail(err, ERROR_TIER_UNAVAILABLE, "the token, certificate or key for the API server is too long");
    /* It goes into a header. */
    out->token[strcspn(out->token, "\r\n")] = '\0';
    return 0;
}

static _Noreturn void serve(const struct cluster *cluster, int socket)
{
    static struct answer answer;
    int64_t deadline;
    close_all_except(&socket, 1);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        open("/dev/null", O_RDWR);
    while (read_fully(socket, &deadline, sizeof(deadline)) == 0) {
        struct error err;
        answer.error = gather(cluster, deadline, &answer.credentials, &err) < 0 ? err : (struct error){0};
        if (write_all(socket, &answer, sizeof(answer)) < 0)
            break;
    }
    _exit(0);
}

int credentials_start(const struct cluster *cluster, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot make a socket");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    pid_t child = fork();
    if (child == 0)
        serve(cluster, theirs);
    return child < 0 ? fail_errno(err, "cannot start a process") : take_fd(&ours);
}

int credentials_fetch(int socket, int64_t deadline, struct credentials *credentials, struct error *err)
{
    static struct answer answer;
    /* The child keeps to the deadline itself, unless a file blocks it. */
    if (write_all(socket, &deadline, sizeof(deadline)) < 0 ||
        poll(&(struct pollfd){socket, POLLIN, 0}, 1, clock_ms_until(deadline + SECOND / 4)) <= 0 ||
        read_fully(socket, &answer, sizeof(answer)) < 0)
        return fail(err, ERROR_TIER_UNAVAILABLE, "the credentials for the API server could not be read in time");
    if (answer.error.code != ERROR_NONE) {
        *err = answer.error;
        return -1;
    }
    *credentials = answer.credentials;
    return 0;
}
