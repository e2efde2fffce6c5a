#include "cmd/init/job_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cmd/init/dispatch.h"
#include "runtime/base/files.h"
#include "runtime/base/nonblocking_output.h"
#include "runtime/base/text.h"
#include "runtime/wire/output_cap.h"

struct replay {
    int file; /* -1 once it has been read to its end */
    struct frame_reader recorded;
    struct link link; /* the host's end */
    uint32_t channel;
    struct arena arena;
    const char *command;
    struct output_cap caps[2];
    struct buffer unwritten[2];
    bool has_started, has_ended;
    struct wire_exit exit;
};

static void send_recorded(struct replay *replay, const struct frame *frame)
{
    if (frame->kind == FRAME_ARG && !replay->command)
        replay->command = init_take_text(&replay->arena, frame);
    if (frame->kind == FRAME_START) {
        replay->has_started = true;
        replay->caps[0].limit = replay->caps[1].limit = FRAME_HEAD(frame, struct wire_start).output_limit;
    }
    if (frame->kind == FRAME_OPEN_PROCESS)
        replay->channel = link_open(&replay->link, *frame, NULL);
    else if (!link_try_send(&replay->link, frame))
        init_fail("the job file is damaged; write the bundle again");
}

static bool wants_frames(struct replay *replay)
{
    return !replay->channel || link_has_window(&replay->link, replay->channel);
}

static void read_job_file(struct replay *replay)
{
    while (replay->file >= 0 && wants_frames(replay)) {
        struct frame frame;
        int found = frame_next(&replay->recorded, &frame);
        if (found > 0)
            send_recorded(replay, &frame);
        else if (found < 0 || frame_reader_fill(&replay->recorded, replay->file) <= 0)
            close_fd(&replay->file);
    }
    if (replay->file < 0 && !replay->has_started)
        init_fail("the job file ends before the job starts");
}

static void read_stdin(struct replay *replay)
{
    char chunk[FRAME_CHUNK_BYTES];
    ssize_t got = read(STDIN_FILENO, chunk, sizeof(chunk));
    if (got > 0)
        link_send(&replay->link, (struct frame){FRAME_DATA, replay->channel, .body = chunk, .length = (size_t)got});
    else if (got == 0 || (errno != EINTR && errno != EAGAIN))
        link_send(&replay->link, (struct frame){FRAME_END, replay->channel});
}

static void move_bytes(struct link *from, struct link *to)
{
    buffer_drop_front(&to->reader.bytes, to->reader.taken);
    to->reader.taken = 0;
    buffer_append(&to->reader.bytes, from->out.data, from->out.length);
    buffer_truncate(&from->out, 0);
}

static void take_init_frames(struct replay *replay)
{
    struct frame frame;
    struct operation *owner;
    move_bytes(&init.link, &replay->link);
    while (link_receive(&replay->link, &frame, &owner) > 0) {
        int stream = frame.kind == FRAME_STDERR;
        if (frame.kind == FRAME_DATA || frame.kind == FRAME_STDERR)
            output_cap_add(&replay->caps[stream], frame.body, frame.length, &replay->unwritten[stream]);
        if (frame.kind == FRAME_CLOSE)
            init_fail("%.*s", (int)frame.length, frame.body);
        if (frame.kind == FRAME_EXIT) {
            replay->exit = FRAME_HEAD(&frame, struct wire_exit);
            replay->has_ended = true;
        }
    }
}

static void write_output(struct replay *replay)
{
    for (int stream = 0; stream < 2; stream++)
        if (nonblocking_output_push(STDOUT_FILENO + stream, &replay->unwritten[stream]) < 0)
            link_send(&replay->link, (struct frame){FRAME_KILL, replay->channel});
    link_acknowledge(&replay->link, replay->channel, replay->unwritten[0].length + replay->unwritten[1].length);
}

static void run_turn(struct replay *replay)
{
    read_job_file(replay);
    move_bytes(&replay->link, &init.link);
    dispatch_frames();
    loop_advance(&init.loop);
    bool init_has_spoken = init.link.out.length > 0;
    take_init_frames(replay);
    write_output(replay);
    /* A job file without FRAME_END leaves the job to read the container's own stdin. */
    struct pollfd stdio[] = {
        {replay->file < 0 && wants_frames(replay) ? STDIN_FILENO : -1, POLLIN, 0},
        {replay->unwritten[0].length ? STDOUT_FILENO : -1, POLLOUT, 0},
        {replay->unwritten[1].length ? STDERR_FILENO : -1, POLLOUT, 0},
    };
    loop_wait(&init.loop, stdio, COUNT_OF(stdio), init_has_spoken || replay->link.out.length ? 0 : NEVER);
    if (stdio[0].revents)
        read_stdin(replay);
}

static void finish_output(struct replay *replay, int stream)
{
    output_cap_finish(&replay->caps[stream], &replay->unwritten[stream]);
    write_all(STDOUT_FILENO + stream, replay->unwritten[stream].data, replay->unwritten[stream].length);
    if (output_cap_is_cut(&replay->caps[stream]))
        dprintf(STDERR_FILENO, "runtier: %s was cut at the output limit\n", stream ? "stderr" : "stdout");
}

static int report_exit(const struct replay *replay)
{
    int value = (int)replay->exit.value;
    switch (replay->exit.ending) {
    case ENDED_EXITED:
        return value;
    case ENDED_SIGNALED:
        dprintf(STDERR_FILENO, "runtier: the job was ended by signal %d\n", value);
        return EXIT_SIGNAL_BASE + value;
    case ENDED_DEADLINE:
        dprintf(STDERR_FILENO, "runtier: the job ran past its timeout\n");
        return EXIT_TIMEOUT;
    case ENDED_EXEC_FAILED:
        dprintf(STDERR_FILENO, "runtier: cannot run %s: %s\n", PRINTABLE(replay->command), strerror(value));
        return value == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    default:
        return EXIT_CANCELLED;
    }
}

int job_file_run(const char *path)
{
    static struct replay replay;
    replay = (struct replay){.file = open(path, O_RDONLY | O_CLOEXEC), .link = link_make(SIDE_HOST)};
    if (replay.file < 0)
        init_fail("cannot open the job file %s: %s", path, strerror(errno));
    while (!replay.has_ended)
        run_turn(&replay);
    finish_output(&replay, 0);
    finish_output(&replay, 1);
    return report_exit(&replay);
}
