#include "cmd/init/template.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "runtime/base/files.h"

/* A job may stop the template, which then could not report. */
#define WAKE_INTERVAL (100 * MILLISECOND)
/* After this long, a template that has not reported a killed job is killed with it. */
#define PATIENCE (500 * MILLISECOND)

/* The child sends one with only its pid before it runs the job. The template sends another once the child has ended. */
struct template_report {
    uint64_t pid, has_ended, wait_status, cpu_ns, peak_resident_bytes;
};

static struct {
    struct operation operation; /* runs while it is busy */
    struct child *interpreter;
    struct interpreter_socket *socket;
    struct command *command;
    struct child *job;
    int job_ends[3]; /* kept until the job has started */
    int64_t next_wake, give_up_at;
} template;

void template_begin(struct child *interpreter, struct interpreter_socket *socket)
{
    template.interpreter = interpreter;
    template.socket = socket;
    children_spare(interpreter);
}

void template_forget(void)
{
    template.interpreter = NULL;
    children_spare(NULL);
}

bool template_is_alive(void)
{
    return template.interpreter && template.interpreter->pid;
}

bool template_is_busy(void)
{
    return operation_is_running(&template.operation);
}

static void close_job_ends(void)
{
    for (int stream = 0; stream < 3; stream++)
        close_fd(&template.job_ends[stream]);
}

static void finish(void)
{
    if (template.job_ends[0] >= 0 && template.give_up_at == NEVER)
        spawn_child(template.job, &(struct spawn){.command = template.command, .stdio = template.job_ends});
    close_job_ends();
    operation_finish(&template.operation);
}

static void take_report(const struct template_report *report)
{
    struct child *job = template.job;
    if (!report->has_ended && template.job_ends[0] >= 0 && report->pid > 1 && report->pid <= INT32_MAX) {
        /* If the template dies, the job becomes the init's child. */
        child_watch(job, (pid_t)report->pid);
        close_job_ends();
    } else if (report->has_ended) {
        child_forget(job);
        *job = (struct child){.has_exited = true,
                              .wait_status = (int)report->wait_status,
                              .cpu_ns = report->cpu_ns,
                              .peak_resident_bytes = report->peak_resident_bytes};
        close_job_ends();
        finish();
    }
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    struct interpreter_socket *socket = template.socket;
    struct template_report report;
    interpreter_flush(socket);
    bool is_open = !ready[0] || interpreter_read(socket);
    while (template_is_busy() && socket->received.length >= sizeof(report)) {
        memcpy(&report, socket->received.data, sizeof(report));
        buffer_drop_front(&socket->received, sizeof(report));
        take_report(&report);
    }
    if (!template_is_busy())
        return;
    if (!is_open) {
        finish();
        return;
    }
    if (clock_now() >= template.next_wake && template_is_alive())
        kill(template.interpreter->pid, SIGCONT);
    if (clock_now() >= template.next_wake)
        template.next_wake = clock_now() + WAKE_INTERVAL;
    operation_wake_at(operation, template.next_wake);
    operation_watch(operation, 0, socket->fd, POLLIN | (socket->unsent.length ? POLLOUT : 0));
}

void template_fork(struct command *command, struct child *child, int job_ends[3], struct buffer *message)
{
    *child = (struct child){0};
    template.command = command;
    template.job = child;
    template.give_up_at = NEVER;
    template.next_wake = clock_now() + WAKE_INTERVAL;
    for (int stream = 0; stream < 3; stream++)
        template.job_ends[stream] = take_fd(&job_ends[stream]);
    /* The template reads only the first byte, so that no job's arguments or variables stay in its memory. */
    if (!template_is_alive() || send(template.socket->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) != 1 ||
        interpreter_send(template.socket, message, template.job_ends, 3) < 0) {
        finish();
        return;
    }
    template.operation.advance = advance;
    operation_start(&template.operation, &init.loop);
}

bool template_end_job(void)
{
    if (!template_is_busy())
        return true;
    if (template.give_up_at == NEVER)
        template.give_up_at = clock_now() + PATIENCE;
    if (clock_now() >= template.give_up_at) {
        kill(-1, SIGKILL);
    } else if (template.job->pid) {
        kill(-template.job->pid, SIGKILL);
        kill(template.job->pid, SIGKILL);
    }
    return false;
}
