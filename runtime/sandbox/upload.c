#include "runtime/sandbox/upload.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/sandbox/backend.h"
#include "runtime/sandbox/limit_files.h"

/* A session may have them from an earlier copy of the same tree. They get their own modes back once they are filled. */
static void open_read_only_directories(const struct plan *plan, struct buffer *out)
{
    for (size_t i = plan->process.file_count; i > 0 && plan->process.files[i - 1].type == FILE_DIRECTORY; i--) {
        const struct input_file *file = &plan->process.files[i - 1];
        struct wire_file head = {.attributes = {.mode = S_IRWXU, .has_mode = true}, .type = FILE_DIRECTORY};
        if (!file->attributes.has_mode || (file->attributes.mode & S_IRWXU) == S_IRWXU)
            continue;
        frame_append(out, FRAME_FILE_BEGIN, &head, sizeof(head), file->path, strlen(file->path));
        frame_append_empty(out, FRAME_FILE_END);
    }
}

void upload_begin(struct upload *upload, const struct plan *plan, const struct buffer *filter, struct buffer *out)
{
    *upload = (struct upload){.plan = plan, .host_fd = -1};
    for (size_t i = 0; i < plan->process.argv.count; i++)
        frame_append_text(out, FRAME_ARG, plan->process.argv.items[i]);
    for (size_t i = 0; i < plan->process.env.count; i++)
        frame_append_text(out, FRAME_ENV, plan->process.env.items[i]);
    frame_append(out, FRAME_FILTER, NULL, 0, filter->data, filter->length);
    open_read_only_directories(plan, out);
}

void upload_secrets(const struct plan *plan, const struct secrets *secrets, struct buffer *out)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret *secret = secrets->items[i].secret;
        AUTO_FREE char *variable = xformat("%s=%s", secret->variable, secrets->items[i].value);
        if (!secret->route && names_contain(&plan->sandbox.secrets, secret->name))
            frame_append_text(out, FRAME_ENV, variable);
    }
}

static int append_data(struct upload *upload, const struct input_file *file, struct buffer *out, struct error *err)
{
    if (!file->host_path) {
        struct bytes piece = bytes_take(&upload->rest);
        frame_append(out, FRAME_FILE_DATA, NULL, 0, piece.data, piece.length);
        return 0;
    }
    char chunk[FRAME_CHUNK_BYTES];
    ssize_t length = read(upload->host_fd, chunk, MIN(upload->rest.length, sizeof(chunk)));
    if (length < 0)
        return fail_errno(err, "cannot read %.300s", file->host_path);
    if (length == 0)
        return fail(err, ERROR_SYSTEM, "%.300s shrank while it was being sent; try again", file->host_path);
    frame_append(out, FRAME_FILE_DATA, NULL, 0, chunk, (size_t)length);
    upload->rest.length -= (size_t)length;
    return 0;
}

int upload_more(struct upload *upload, struct buffer *out, struct error *err)
{
    if (upload->file == upload->plan->process.file_count)
        return 0;
    const struct input_file *file = &upload->plan->process.files[upload->file];
    if (!upload->begun) {
        if (file->host_path && (upload->host_fd = open(file->host_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
            return fail_errno(err, "cannot open %.300s", file->host_path);
        struct wire_file head = {file->contents.length, file->attributes, file->type};
        frame_append(out, FRAME_FILE_BEGIN, &head, sizeof(head), file->path, strlen(file->path));
        upload->rest = file->contents;
        upload->begun = true;
    }
    if (upload->rest.length)
        return append_data(upload, file, out, err) < 0 ? -1 : 1;
    frame_append_empty(out, FRAME_FILE_END);
    upload_end(upload);
    *upload = (struct upload){.plan = upload->plan, .file = upload->file + 1, .host_fd = -1};
    return 1;
}

void upload_end(struct upload *upload)
{
    close_fd(&upload->host_fd);
}

struct wire_start describe_start(const struct plan *plan, const struct runtime_class *class)
{
    const struct backend *backend = class->backend;
    return (struct wire_start){
        .timeout_ms = plan->sandbox.limits.value[LIMIT_TIMEOUT],
        .process_limit =
            backend->host_tasks ? plan->sandbox.limits.value[LIMIT_PIDS] - backend->uncounted_processes : UINT64_MAX,
        .script_index = plan->process.language
                            ? (uint32_t)(plan->process.language->command.count + plan->request->interpreter_args.count)
                            : 0,
        .disk_to_check = backend->sets_limits_at_start ? plan->sandbox.limits.value[LIMIT_DISK] : 0,
        .memory_bytes = plan->sandbox.limits.value[LIMIT_MEMORY],
        .cpus = whole_cpus(plan->sandbox.limits.value[LIMIT_CPUS]),
        .imitated_cpus = !backend_runs_linux(backend),
        .in_guest = backend->guest_memory > 0,
    };
}
