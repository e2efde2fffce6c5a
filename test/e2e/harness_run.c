/* The part of the harness that runs programs and reads their results. */
#include "test/e2e/harness.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/process.h"

enum { PATIENCE_MS = 600000 };

struct process start_program(const char *const *argv)
{
    int in[2], out[2], err[2];
    cr_assert(pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0 && pipe2(err, O_CLOEXEC) == 0);
    pid_t pid = fork();
    if (pid == 0) {
        reset_signals();
        if (dup2(in[0], 0) >= 0 && dup2(out[1], 1) >= 0 && dup2(err[1], 2) >= 0)
            execvp(argv[0], (char *const *)argv);
        _exit(127);
    }
    cr_assert(pid > 0);
    close(in[0]);
    close(out[1]);
    close(err[1]);
    fcntl(in[1], F_SETFL, O_NONBLOCK);
    return (struct process){pid, in[1], out[0], err[0]};
}

static void drain(int *fd, struct buffer *into)
{
    ssize_t got = read(*fd, buffer_reserve(into, 65536), 65536);
    if (got > 0)
        buffer_commit(into, (size_t)got);
    else
        close_fd(fd);
}

struct outcome finish(struct process process, const char *input, size_t input_length)
{
    AUTO_BUFFER struct buffer out = {0}, err = {0};
    for (size_t sent = 0; process.out >= 0 || process.err >= 0;) {
        if (sent == input_length)
            close_fd(&process.in);
        struct pollfd watched[] = {{process.in, POLLOUT, 0}, {process.out, POLLIN, 0}, {process.err, POLLIN, 0}};
        cr_assert(poll(watched, COUNT_OF(watched), PATIENCE_MS) > 0, "the program does not end");
        ssize_t written = watched[0].revents ? write(process.in, input + sent, input_length - sent) : 0;
        sent = written >= 0 ? sent + (size_t)written : errno == EAGAIN ? sent : input_length;
        if (watched[1].revents)
            drain(&process.out, &out);
        if (watched[2].revents)
            drain(&process.err, &err);
    }
    close_fd(&process.in);

    int status;
    struct error ignored;
    cr_assert(waitpid(process.pid, &status, 0) == process.pid);
    struct outcome outcome = {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
                              arena_copy(&test_arena, out.data, out.length),
                              arena_copy(&test_arena, err.data, err.length), out.length};
    json_parse(&test_arena, &out, &outcome.json, &ignored);
    return outcome;
}

void await_output(struct process process, const char *text)
{
    AUTO_BUFFER struct buffer seen = {0};
    while (!strstr(buffer_text(&seen), text)) {
        if (process.out < 0)
            cr_assert_fail("it ended before [%s] appeared: %s", text, finish(process, "", 0).err);
        cr_assert(poll(&(struct pollfd){process.out, POLLIN, 0}, 1, PATIENCE_MS) > 0, "[%s] never appeared", text);
        drain(&process.out, &seen);
    }
}

struct outcome run_with_input(const char *input, const char *const *argv)
{
    return finish(start_program(argv), input, strlen(input));
}

struct process start_bare_runtime(struct outcome written)
{
    cr_assert_eq(written.exit_code, 0, "%s", written.out);
    const struct node *words = node_at(written.json, "command");
    struct names command = {0};
    for (size_t i = 0; i <= words->count; i++) {
        if (i == 1)
            names_add(&test_arena, &command, FORMAT("--root=%s/runtime-state", scratch));
        names_add(&test_arena, &command, i < words->count ? words->members[i].value->text : NULL);
    }
    /* As the bundle's own note says, bare crun refuses a hybrid host. */
    if (strcmp(backend, "crun") == 0) {
        enter_private_mounts();
        if (umount2("/sys/fs/cgroup/unified", MNT_DETACH) == 0)
            cr_assert(mount("tmpfs", "/sys/fs/cgroup/unified", "tmpfs", 0, NULL) == 0);
    }
    return start_program(command.items);
}

struct outcome run_request(const char *text)
{
    char *request = FORMAT("%s", text);
    for (char *quote = request; (quote = strchr(quote, '\''));)
        *quote = '"';
    return run_with_input(request, KEYS(runtier_path, "run", "--json", "--request", "-"));
}

const struct node *node_at(const struct node *node, const char *path)
{
    char *rest = FORMAT("%s", path);
    for (const char *step; node && (step = strsep(&rest, "."));) {
        size_t index = strtoul(step, NULL, 10);
        node = node->kind != NODE_LIST ? node_get(node, step) : index < node->count ? node->members[index].value : NULL;
    }
    return node;
}

const char *at(struct outcome outcome, const char *path)
{
    cr_assert(outcome.json, "stdout is not one JSON value: [%.500s], stderr: [%.500s]", outcome.out, outcome.err);
    const struct node *node = node_at(outcome.json, path);
    return node && node->text ? node->text : "(absent)";
}

double number_at(struct outcome outcome, const char *path)
{
    return strtod(at(outcome, path), NULL);
}

void expect_verdict(struct outcome outcome, const char *status, int exit_code)
{
    cr_assert(strcmp(at(outcome, "status"), status) == 0 && outcome.exit_code == exit_code,
              "want %s and %d, got %d: %.2500s", status, exit_code, outcome.exit_code, outcome.out);
}

void expect_output(struct outcome outcome, const char *stdout_text)
{
    expect_verdict(outcome, "exited", 0);
    cr_assert_str_eq(at(outcome, "stdout"), stdout_text, "got [%.1000s], want [%.1000s]; stderr [%.1000s]",
                     at(outcome, "stdout"), stdout_text, at(outcome, "stderr"));
    expect_text(at(outcome, "backend"), backend);
}

void expect_refusal(struct outcome outcome, const char *status, const char *code, const char *part)
{
    expect_verdict(outcome, status, 125);
    expect_text(at(outcome, "error.code"), code);
    expect_contains(at(outcome, "error.message"), part);
}
