#include "runtime/approval/ask.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "runtime/approval/describe.h"
#include "runtime/approval/prompt.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"

enum { COMMENT_MAX = 300, USUAL_COLUMNS = 80 };

static bool wait_for(struct pollfd *watched, size_t count, int64_t deadline, enum answer *interruption)
{
    *interruption = ANSWER_TIMEOUT;
    while (clock_now() < deadline) {
        if (poll(watched, count, clock_ms_until(deadline)) <= 0)
            continue;
        *interruption = ANSWER_CANCELLED;
        return !watched[0].revents;
    }
    return false;
}

bool ask_wait(int fd, int cancel, int64_t deadline, enum answer *interruption)
{
    return wait_for((struct pollfd[]){{cancel, POLLIN, 0}, {fd, POLLIN, 0}}, 2, deadline, interruption);
}

static enum answer failed(const struct ask_context *context, const char *what, const char *name)
{
    buffer_format(context->comment, "%s %.200s: %s", what, name, strerror(errno));
    return ANSWER_FAILED;
}

static _Noreturn void exec_approver(const struct policy *policy, const struct names *argv, int question, int output)
{
    reset_signals();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (size_t i = 0; i < policy->secret_names.count; i++)
        if (policy->secrets[i].source.variable)
            unsetenv(policy->secrets[i].source.variable);
    if (policy->egress.proxy_credentials.variable)
        unsetenv(policy->egress.proxy_credentials.variable);
    if (setsid() >= 0 && dup2(question, 0) >= 0 && dup2(output, 1) >= 0 && dup2(output, 2) >= 0) {
        close_all_except((const int[]){0, 1, 2}, 3);
        execv(argv->items[0], (char *const *)argv->items);
        dprintf(STDERR_FILENO, "cannot run %.200s: %s", argv->items[0], strerror(errno));
    }
    raise(SIGKILL);
    _exit(1);
}

/* Returns whether it read anything. */
static bool read_comment(int *output, struct buffer *comment)
{
    char chunk[4096];
    ssize_t got = *output < 0 ? -1 : read(*output, chunk, sizeof(chunk));
    if (got == 0)
        close_fd(output);
    for (ssize_t i = 0; i < got && comment->length < COMMENT_MAX; i++)
        buffer_append(comment, iscntrl((unsigned char)chunk[i]) ? " " : &chunk[i], 1);
    return got > 0;
}

static enum answer await_approver(const struct ask_context *context, pid_t child, int *output)
{
    AUTO_CLOSE int ended = (int)syscall(SYS_pidfd_open, child, 0);
    enum answer interruption = ended < 0 ? failed(context, "cannot watch", "the command") : ANSWER_FAILED;
    bool exited = false;
    while (ended >= 0 && !exited) {
        struct pollfd watched[] = {{context->cancel, POLLIN, 0}, {ended, POLLIN, 0}, {*output, POLLIN, 0}};
        if (!wait_for(watched, COUNT_OF(watched), context->deadline, &interruption))
            break;
        read_comment(output, context->comment);
        exited = watched[1].revents;
    }
    /* The child is not yet reaped, so its pid cannot have been reused and still names its own process group. */
    if (!exited) {
        kill(-child, SIGKILL);
        kill(child, SIGKILL);
    }
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    struct buffer *comment = context->comment;
    while (comment->length && comment->data[comment->length - 1] == ' ')
        buffer_truncate(comment, comment->length - 1);
    if (!exited)
        return interruption;
    if (status == 0)
        return ANSWER_APPROVED;
    return WIFEXITED(status) ? ANSWER_REFUSED : ANSWER_FAILED;
}

struct question_file {
    struct spool spool;
    struct error fault;
};

static void print_question(void *context, const char *bytes, size_t length)
{
    struct question_file *file = context;
    if (file->fault.code == ERROR_NONE)
        spool_append(&file->spool, bytes, length, &file->fault);
}

/* The question is a file rather than a pipe, so that a command need not read all of it. Sets errno. */
static int write_question(const struct ask_context *context)
{
    struct question_file file = {{.state = context->job->copies.state}};
    struct json json = json_to_printer(print_question, &file);
    describe_as_json(&json, context->id, context->job, context->audit);
    json_finish(&json);
    print_question(&file, "\n", 1);
    bool is_whole = file.fault.code == ERROR_NONE && spool_flush(&file.spool, &file.fault) == 0 &&
                    lseek(file.spool.file, 0, SEEK_SET) == 0;
    int question = is_whole ? fcntl(file.spool.file, F_DUPFD_CLOEXEC, 0) : -1;
    spool_free(&file.spool);
    return question;
}

enum answer ask_command(const struct ask_context *context)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct plan *plan = &context->job->plan;
    const struct names *command = &plan->sandbox.role->approval.command;
    const char *program = find_program(&arena, command->items[0]);
    if (!program) {
        buffer_format(context->comment, "there is no program %.200s; correct %sapproval.command", command->items[0],
                      plan->sandbox.role->settings.place);
        return ANSWER_FAILED;
    }
    struct names argv = {0};
    names_add(&arena, &argv, program);
    for (size_t i = 1; i < command->count; i++)
        names_add(&arena, &argv, command->items[i]);
    names_add(&arena, &argv, NULL);

    AUTO_CLOSE int question = write_question(context);
    int ends[2];
    if (question < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return failed(context, "cannot prepare the input of", program);
    AUTO_CLOSE int output = ends[0];
    pid_t child = fcntl(output, F_SETFL, O_NONBLOCK) < 0 ? -1 : fork();
    if (child == 0)
        exec_approver(plan->sandbox.policy, &argv, question, ends[1]);
    close_fd(&ends[1]);
    return child < 0 ? failed(context, "cannot start", program) : await_approver(context, child, &output);
}

static bool show(const struct ask_context *context, int terminal, struct buffer *text, enum answer *interruption)
{
    for (size_t sent = 0; sent < text->length;) {
        if (!wait_for((struct pollfd[]){{context->cancel, POLLIN, 0}, {terminal, POLLOUT, 0}}, 2, context->deadline,
                      interruption))
            return false;
        ssize_t written = write(terminal, text->data + sent, text->length - sent);
        if (written < 0 && errno != EAGAIN && errno != EINTR) {
            *interruption = failed(context, "cannot write to", "the terminal");
            return false;
        }
        sent += written > 0 ? (size_t)written : 0;
    }
    buffer_truncate(text, 0);
    return true;
}

enum answer ask_terminal(const struct ask_context *context)
{
    AUTO_CLOSE int terminal = open("/dev/tty", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (terminal < 0 || tcgetpgrp(terminal) != getpgrp()) {
        buffer_format(context->comment,
                      "runtier is not in the foreground of a terminal; run it in one, or give "
                      "%sapproval a command",
                      context->job->plan.sandbox.role->settings.place);
        return ANSWER_FAILED;
    }
    struct winsize size = {0};
    ioctl(terminal, TIOCGWINSZ, &size);
    AUTO_BUFFER struct buffer text = {0};
    enum answer interruption;
    prompt_describe(&text, context->job, size.ws_col ? size.ws_col : USUAL_COLUMNS);
    if (!show(context, terminal, &text, &interruption))
        return interruption;
    /* Discard whatever was typed before the question, so that it cannot count as the answer. */
    tcflush(terminal, TCIFLUSH);
    buffer_add(&text, context->job->batch ? "Run this batch? [y/N] " : "Run this job? [y/N] ");
    if (!show(context, terminal, &text, &interruption))
        return interruption;

    char line[16] = "";
    for (size_t length = 0; length < sizeof(line) - 1 && !strpbrk(line, "\r\n");) {
        if (!ask_wait(terminal, context->cancel, context->deadline, &interruption)) {
            write_all(terminal, "\n", 1);
            return interruption;
        }
        ssize_t got = read(terminal, line + length, sizeof(line) - 1 - length);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
            return ANSWER_REFUSED;
        length += got > 0 ? (size_t)got : 0;
    }
    /* The rest of a long line must not reach the shell as a command. */
    tcflush(terminal, TCIFLUSH);
    line[strcspn(line, "\r\n")] = '\0';
    return strcasecmp(line, "y") == 0 || strcasecmp(line, "yes") == 0 ? ANSWER_APPROVED : ANSWER_REFUSED;
}
