#include "cmd/init/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "cmd/init/lifetime.h"
#include "cmd/init/network.h"
#include "cmd/init/proc_cache.h"
#include "cmd/init/python.h"
#include "cmd/init/resources.h"
#include "runtime/base/files.h"
#include "runtime/wire/output_cap.h"

struct relay {
    struct channel *channel;
    int pipes[3]; /* the init's ends, by the job's descriptor numbers */
    struct buffer input;
    bool input_ended;
    bool raw_input; /* a bundle whose job brings no input reads the container's own */
    struct output_cap caps[3];
};

static char chunk[FRAME_CHUNK_BYTES];

static void print_kept(int stream, const struct buffer *kept)
{
    if (write_all(stream, kept->data, kept->length) < 0 && !lifetime_is_over())
        lifetime_kill();
}

/* Returns whether there may be more to read. */
static bool forward_output(struct relay *relay, int stream)
{
    ssize_t got = relay->pipes[stream] < 0 ? -1 : read(relay->pipes[stream], chunk, sizeof(chunk));
    if (got == 0)
        close_fd(&relay->pipes[stream]);
    if (got <= 0)
        return false;
    if (relay->channel->standalone) {
        AUTO_BUFFER struct buffer kept = {0};
        output_cap_add(&relay->caps[stream], chunk, (size_t)got, &kept);
        print_kept(stream, &kept);
    }
    channel_send(relay->channel, stream == STDOUT_FILENO ? FRAME_STDOUT : FRAME_STDERR, NULL, 0, chunk, (size_t)got);
    return true;
}

static void finish_output(struct relay *relay, int stream)
{
    while (forward_output(relay, stream))
        continue;
    close_fd(&relay->pipes[stream]);
    AUTO_BUFFER struct buffer kept = {0};
    output_cap_finish(&relay->caps[stream], &kept);
    print_kept(stream, &kept);
    if (output_cap_is_cut(&relay->caps[stream]))
        dprintf(STDERR_FILENO, "runtier: %s was cut at the output limit\n",
                stream == STDOUT_FILENO ? "stdout" : "stderr");
}

static void feed_input(struct relay *relay)
{
    ssize_t written = write(relay->pipes[0], relay->input.data, relay->input.length);
    if (written > 0) {
        buffer_drop_front(&relay->input, (size_t)written);
        struct wire_ack ack = {(uint32_t)written};
        channel_send(relay->channel, FRAME_STDIN_ACK, &ack, sizeof(ack), NULL, 0);
    } else if (errno == EPIPE) {
        close_fd(&relay->pipes[0]);
    }
}

static void take_frames(struct relay *relay)
{
    struct frame frame;
    while (!lifetime_is_over() && channel_take(relay->channel, &frame)) {
        if (frame.kind == FRAME_STDIN)
            buffer_append(&relay->input, frame.payload, frame.length);
        else if (frame.kind == FRAME_STDIN_END)
            relay->input_ended = true;
        else if (frame.kind == FRAME_KILL)
            lifetime_kill();
        else if (!network_take(relay->channel, &frame))
            channel_fail(relay->channel, "the init got frame %d during a job", frame.kind);
    }
}

static void read_source(struct relay *relay)
{
    if (!relay->raw_input) {
        relay->raw_input = !channel_fill(relay->channel);
        return;
    }
    ssize_t got = read(STDIN_FILENO, chunk, sizeof(chunk));
    if (got > 0)
        buffer_append(&relay->input, chunk, (size_t)got);
    else if (got == 0 || (errno != EINTR && errno != EAGAIN))
        relay->input_ended = true;
}

/* A supervisor paces itself and may have a FRAME_KILL to send; a bundle's input is read only as the job takes it. */
static int source_to_watch(const struct relay *relay)
{
    if (relay->channel->standalone && (relay->input_ended || relay->input.length >= STDIN_WINDOW_BYTES))
        return -1;
    return relay->raw_input ? STDIN_FILENO : relay->channel->input;
}

static void relay_once(struct relay *relay, int wake_fd)
{
    take_frames(relay);
    if (relay->input_ended && relay->input.length == 0)
        close_fd(&relay->pipes[0]);
    struct pollfd watched[] = {
        {relay->input.length ? relay->pipes[0] : -1, POLLOUT, 0},
        {relay->pipes[1], POLLIN, 0},
        {relay->pipes[2], POLLIN, 0},
        {source_to_watch(relay), POLLIN, 0},
        {network_events(), POLLIN, 0},
        {python_finished_fd(), POLLIN, 0},
        {resources_question_fd(), POLLIN, 0},
        {wake_fd, POLLIN, 0},
    };
    /* The first is only for a guest and the second only for gVisor, so at least one is -1. */
    int memory_check_ms = lifetime_watch_memory(), proc_check_ms = proc_cache_tend();
    if (poll(watched, COUNT_OF(watched), MAX(memory_check_ms, proc_check_ms)) <= 0)
        return;
    if (watched[0].revents)
        feed_input(relay);
    for (int stream = 1; stream < 3; stream++)
        if (watched[stream].revents)
            forward_output(relay, stream);
    if (watched[3].revents)
        read_source(relay);
    if (watched[4].revents)
        network_serve(relay->channel);
    if (watched[5].revents)
        python_take_finish();
    if (watched[6].revents)
        resources_answer(relay->channel);
}

static void start_job(struct relay *relay, struct job *job)
{
    int job_ends[3], exec_errno = 0;
    resources_show(relay->channel, &job->start, job->start.python == PYTHON_WARM ? python_pid() : 0);
    lifetime_begin(job);
    pid_t process = job->start.python == PYTHON_WARM ? python_release(job, relay->pipes) : 0;
    if (process == 0) {
        make_job_pipes(relay->channel, relay->pipes, job_ends);
        process = (job->start.python == PYTHON_SESSION ? python_run_lasting : spawn_job)(relay->channel, job, job_ends,
                                                                                         &exec_errno);
        for (int stream = 0; stream < 3; stream++)
            close_fd(&job_ends[stream]);
    }
    lifetime_follow(process, exec_errno);
    proc_cache_begin_job(&job->start);
}

struct wire_exit relay_run_job(struct channel *channel, struct job *job, int wake_fd)
{
    struct relay relay = {.channel = channel};
    relay.caps[1].limit = relay.caps[2].limit = job->start.output_limit;
    start_job(&relay, job);
    network_resume(channel);
    while (!lifetime_is_over())
        relay_once(&relay, wake_fd);

    struct wire_exit verdict = lifetime_finish();
    if (python_finished_fd() >= 0)
        python_take_finish();
    lifetime_guard_resident();
    close_fd(&relay.pipes[0]);
    finish_output(&relay, STDOUT_FILENO);
    finish_output(&relay, STDERR_FILENO);
    buffer_free(&relay.input);
    network_settle(channel);
    return verdict;
}
