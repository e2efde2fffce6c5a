#include "runtime/sandbox/job_loader.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/files.h"

void job_send_command(struct link *link, uint32_t channel, const struct process_plan *plan, const struct buffer *filter)
{
    for (size_t i = 0; i < plan->argv.count; i++)
        link_send_text(link, FRAME_ARG, channel, plan->argv.items[i]);
    for (size_t i = 0; i < plan->env.count; i++)
        link_send_text(link, FRAME_ENV, channel, plan->env.items[i]);
    if (plan->cwd)
        link_send_text(link, FRAME_CWD, channel, plan->cwd);
    if (plan->workdir)
        link_send_text(link, FRAME_WORKDIR, channel, plan->workdir);
    if (plan->user)
        link_send_text(link, FRAME_USER, channel, plan->user);
    link_send(link, (struct frame){FRAME_FILTER, channel, .body = filter->data, .length = filter->length});
}

static void begin_file(struct link *link, uint32_t channel, struct wire_file head, const char *path)
{
    /* Only an image's own files, in a written bundle, have such a path. */
    head.follows_links = path[0] == '/';
    link_send(link, (struct frame){FRAME_FILE_BEGIN, channel, &head, path, strlen(path)});
}

/*
 * A session may have a read-only directory from an earlier copy of the same tree, so each is first made writable. It
 * gets its own mode back once it is filled. Returns false when there is none left.
 */
static bool open_next_directory(struct job_loader *loader, struct link *link, uint32_t channel)
{
    const struct process_plan *plan = loader->plan;
    while (loader->directories_opened < plan->file_count) {
        const struct input_file *file = &plan->files[plan->file_count - ++loader->directories_opened];
        if (file->type != FILE_DIRECTORY || !file->attributes.has_mode || (file->attributes.mode & S_IRWXU) == S_IRWXU)
            continue;
        struct attributes writable = {.mode = S_IRWXU, .has_mode = true};
        begin_file(link, channel, (struct wire_file){.attributes = writable, .type = FILE_DIRECTORY}, file->path);
        link_send(link, (struct frame){FRAME_FILE_END, channel});
        return true;
    }
    return false;
}

static int send_data(struct job_loader *loader, const struct input_file *file, struct link *link, uint32_t channel,
                     struct error *err)
{
    char chunk[FRAME_CHUNK_BYTES];
    struct bytes piece = {chunk};
    if (file->host_path) {
        ssize_t got = read(loader->host_fd, chunk, MIN(loader->rest.length, sizeof(chunk)));
        if (got < 0)
            return fail_errno(err, "cannot read %.300s", file->host_path);
        if (got == 0)
            return fail(err, ERROR_SYSTEM, "%.300s shrank while it was being sent; try again", file->host_path);
        loader->rest.length -= piece.length = (size_t)got;
    } else {
        piece = bytes_take(&loader->rest);
    }
    link_send(link, (struct frame){FRAME_FILE_DATA, channel, .body = piece.data, .length = piece.length});
    return 0;
}

int job_loader_send_more(struct job_loader *loader, struct link *link, uint32_t channel, struct error *err)
{
    if (open_next_directory(loader, link, channel))
        return 1;
    if (loader->files_sent == loader->plan->file_count)
        return 0;
    const struct input_file *file = &loader->plan->files[loader->files_sent];
    if (!loader->is_in_file) {
        if (file->host_path && (loader->host_fd = open(file->host_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
            return fail_errno(err, "cannot open %.300s", file->host_path);
        begin_file(link, channel, (struct wire_file){file->contents.length, file->attributes, file->type}, file->path);
        loader->rest = file->contents;
        loader->is_in_file = true;
        return 1;
    }
    if (loader->rest.length)
        return send_data(loader, file, link, channel, err) < 0 ? -1 : 1;
    link_send(link, (struct frame){FRAME_FILE_END, channel});
    close_fd(&loader->host_fd);
    loader->is_in_file = false;
    loader->files_sent++;
    return 1;
}

void job_loader_close(struct job_loader *loader)
{
    close_fd(&loader->host_fd);
}

struct wire_start job_describe_start(const struct backend *backend, const struct limits *limits,
                                     const struct process_plan *plan)
{
    return (struct wire_start){
        .timeout_ms = plan->timeout_ms,
        .cpu_time_ms = limits->value[LIMIT_CPU_TIME],
        .process_limit =
            backend->init_limits_processes ? limits->value[LIMIT_PIDS] - backend->uncounted_processes : UINT64_MAX,
        .output_limit = plan->output_bytes,
        .disk_to_check = backend->sets_limits_at_start ? limits->value[LIMIT_DISK] : 0,
        .memory_bytes = limits->value[LIMIT_MEMORY],
        /* This host's CPUs say nothing of a node's. */
        .cpus = backend->is_remote ? (uint32_t)MIN(howmany(limits->value[LIMIT_CPUS], 1000), SANDBOX_CPUS_MAX)
                                   : whole_cpus(limits->value[LIMIT_CPUS]),
        .kernel = backend->kernel,
        .terminal = plan->terminal,
        .script_index = (uint32_t)plan->script_index,
    };
}

/* Nothing acknowledges what goes into a file. Whoever replays it keeps to the window. */
static void reopen_window(struct link *link, uint32_t channel)
{
    link_find(link, channel)->unacknowledged[SIDE_HOST] = 0;
}

int job_write_file(struct buffer *out, const struct backend *backend, const struct limits *limits,
                   const struct process_plan *plan, const struct buffer *filter, struct error *err)
{
    CLEANUP(link_free) struct link link = link_make(SIDE_HOST);
    CLEANUP(job_loader_close) struct job_loader loader = {.plan = plan, .host_fd = -1};
    struct wire_start start = job_describe_start(backend, limits, plan);
    link_send(&link, (struct frame){FRAME_HELLO, CONTROL_CHANNEL, &(struct wire_hello){WIRE_VERSION}});
    uint32_t channel = link_open(&link, (struct frame){FRAME_OPEN_PROCESS}, NULL);
    job_send_command(&link, channel, plan, filter);
    int more;
    while ((more = job_loader_send_more(&loader, &link, channel, err)) > 0)
        reopen_window(&link, channel);
    if (more < 0)
        return -1;
    link_send(&link, (struct frame){FRAME_START, channel, &start});
    for (struct bytes rest = plan->input; rest.length; reopen_window(&link, channel)) {
        struct bytes piece = bytes_take(&rest);
        link_send(&link, (struct frame){FRAME_DATA, channel, .body = piece.data, .length = piece.length});
    }
    /* Without this, the job reads the container's own stdin. */
    if (bytes_are_present(plan->input))
        link_send(&link, (struct frame){FRAME_END, channel});
    *out = link.out;
    link.out = (struct buffer){0};
    return 0;
}
