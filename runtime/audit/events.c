#include "runtime/audit/events.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/user.h"
#include "runtime/policy/backend.h"

static const char *const stream_names[] = {"stdout", "stderr"};

/* A command has no code, so its arguments are used instead, each followed by a NUL. */
static struct bytes code_of(const struct request *request, struct buffer *words)
{
    if (bytes_are_present(request->code))
        return request->code;
    for (size_t i = 0; i < request->argv.count; i++)
        buffer_append(words, request->argv.items[i], strlen(request->argv.items[i]) + 1);
    return (struct bytes){words->data, words->length};
}

struct digest audit_code_digest(const struct request *request)
{
    AUTO_BUFFER struct buffer words = {0};
    struct bytes bytes = code_of(request, &words);
    return bytes_are_present(bytes) ? digest_of_bytes(bytes) : (struct digest){0};
}

static int keep_code(int dir, const struct request *request, struct error *err)
{
    AUTO_BUFFER struct buffer words = {0};
    AUTO_CLOSE int file = openat(dir, "code", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return file < 0 || bytes_write(file, code_of(request, &words)) < 0 ? fail_errno(err, "cannot write code") : 0;
}

int audit_keep(const struct audit_log *log, const char *id, const struct plan *plan, struct kept_copies *copies,
               struct error *err)
{
    if (!plan->sandbox.role->keep_code && !plan->sandbox.role->keep_output)
        return 0;
    AUTO_FREE char *name = xformat("kept/%s", id);
    AUTO_CLOSE int dir = state_directory(log->state, name, err);
    if (dir < 0 || (plan->sandbox.role->keep_code && keep_code(dir, plan->request, err) < 0))
        return fail_as(err, ERROR_AUDIT_FAILED, "cannot keep the job's code");
    for (size_t i = 0; plan->sandbox.role->keep_output && i < COUNT_OF(stream_names); i++)
        if ((copies->output[i] = openat(dir, stream_names[i], O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
            return fail_errno(err, "cannot keep the job's output in %.300s/%s", log->state->path, name);
    return 0;
}

void kept_copies_close(struct kept_copies *copies)
{
    close_fd(&copies->output[0]);
    close_fd(&copies->output[1]);
}

static struct json begin_event(struct buffer *body, const char *event, const char *id)
{
    struct json json = json_to_buffer(body, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "event", event);
    json_string(&json, "id", id);
    return json;
}

static int end_event(const struct audit_log *log, struct json *json, const struct buffer *body,
                     enum audit_durability durability, struct error *err)
{
    json_object_end(json);
    json_finish(json);
    return audit_append(log, body, durability, err);
}

/* Truncates text from a request whose length has not been checked yet. */
static void write_short(struct json *json, const char *key, const char *text)
{
    if (text)
        json_bytes(json, key, text, strnlen(text, 256));
    else
        json_null(json, key);
}

static void write_remote_caller(struct json *json, const struct remote_caller *caller)
{
    json_object(json, "caller");
    if (caller->uid >= 0)
        json_integer(json, "uid", caller->uid);
    else
        json_null(json, "uid");
    json_string(json, "name", caller->name);
    json_string(json, "via", caller->uid >= 0 ? "socket" : "tcp");
    json_object_end(json);
}

static void write_local_caller(struct json *json)
{
    const struct passwd *user = getpwuid(user_id());
    char login[16] = "";
    read_line_file(AT_FDCWD, "/proc/self/loginuid", login, sizeof(login));
    unsigned long login_uid = login[0] ? strtoul(login, NULL, 10) : UINT32_MAX;

    json_object(json, "caller");
    json_integer(json, "uid", user_id());
    json_string(json, "name", user ? user->pw_name : NULL);
    json_integer(json, "pid", getpid());
    if (login_uid != UINT32_MAX)
        json_integer(json, "login_uid", (int64_t)login_uid);
    if (getenv("SUDO_USER"))
        write_short(json, "sudo_user", getenv("SUDO_USER"));
    json_object_end(json);
}

void audit_write_caller(struct json *json, const struct audit_log *log, const struct request *request)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *labels = NULL;
    if (log->caller) {
        write_remote_caller(json, log->caller);
        origin_write(json, &log->caller->origin);
        labels = labels_as_tree(&arena, NULL, &log->caller->labels);
    } else {
        write_local_caller(json);
    }
    if (request)
        labels = labels_as_tree(&arena, labels, &request->labels);
    if (labels && labels->count)
        json_node(json, "labels", labels);
    if (log->session)
        json_string(json, "session", log->session);
    if (log->batch)
        json_string(json, "batch", log->batch);
    if (log->batch && log->batch_index >= 0)
        json_integer(json, "index", log->batch_index);
}

static void write_policy(struct json *json, const struct policy *policy)
{
    json_string(json, "policy", policy ? policy->path : NULL);
    json_string(json, "policy_sha256", policy ? policy->digest.hex : NULL);
}

static void write_origin(struct json *json, const struct audit_log *log, const struct policy *policy,
                         const struct request *request)
{
    audit_write_caller(json, log, request);
    write_policy(json, policy);
    struct digest code = request ? audit_code_digest(request) : (struct digest){0};
    json_string(json, "code_sha256", code.hex[0] ? code.hex : NULL);
    if (request && request->key)
        write_short(json, "key", request->key);
}

static void write_sandbox(struct json *json, const struct plan *plan, const struct runtime_class *class,
                          const char *image_digest)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names seccomp = seccomp_plan_names(&arena, &plan->sandbox.seccomp);
    struct names network = destinations_as_names(&arena, &plan->sandbox.network);
    json_string(json, "role", plan->sandbox.role->name);
    json_string(json, "tier", plan->sandbox.tier->name);
    json_string(json, "runtime_class", class->name);
    json_string(json, "backend", class->backend->name);
    json_string(json, "image", plan->sandbox.image);
    json_string(json, "image_digest", arena_format(&arena, DIGEST_PREFIX "%s", image_digest));
    json_string(json, "user", plan_user(plan));
    limits_write(json, "limits", &plan->sandbox.limits);
    json_strings(json, "seccomp", &seccomp);
    json_strings(json, "network", &network);
    json_strings(json, "secrets", &plan->sandbox.secrets);
}

int audit_decision(const struct audit_log *log, const char *id, const struct plan *plan,
                   const struct runtime_class *class, const char *image_digest, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "decision", id);
    json_string(&json, "decision", "allowed");
    write_sandbox(&json, plan, class, image_digest);
    json_string(&json, "language", plan->process.language ? plan->process.language->name : NULL);
    write_short(&json, "command", plan->process.argv.items[0]);
    write_origin(&json, log, plan->sandbox.policy, plan->request);
    return end_event(log, &json, &body, log->batch ? AUDIT_BUFFERED : AUDIT_ON_DISK, err);
}

int audit_refusal(const struct audit_log *log, const struct policy *policy, const struct request *request,
                  const struct result *result, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "decision", result->id);
    json_string(&json, "decision", "refused");
    json_string(&json, "status", status_name(result->status));
    const char *requested_role = request ? request->role : NULL;
    write_short(&json, "role", result->role ? result->role : requested_role);
    json_string(&json, "tier", result->tier);
    write_origin(&json, log, policy, request);
    result_write_error(&json, &result->error);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_container(const struct audit_log *log, const char *id, const struct policy *policy,
                    const struct member *facts, size_t fact_count, const struct error *refusal, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "decision", id);
    json_string(&json, "decision", refusal ? "refused" : "allowed");
    for (size_t i = 0; i < fact_count; i++)
        if (facts[i].value)
            json_node(&json, facts[i].key, facts[i].value);
    write_origin(&json, log, policy, NULL);
    if (refusal) {
        json_string(&json, "status", status_name(status_of_error(refusal->code)));
        result_write_error(&json, refusal);
    }
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

static struct digest digest_of_copy(int fd)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    digest_add_file(&hash, fd);
    return digest_finish(&hash);
}

int audit_result(const struct audit_log *log, const struct result *result, const struct kept_copies *copies,
                 struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "result", result->id);
    result_write_verdict(&json, result);
    result_write_placement(&json, result);
    json_bool(&json, "warm", result->warm);
    for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
        AUTO_FREE char *bytes_key = xformat("%s_bytes", stream_names[i]);
        AUTO_FREE char *digest_key = xformat("%s_sha256", stream_names[i]);
        json_integer(&json, bytes_key, (int64_t)result->streams[i].cap.total);
        if (copies->output[i] >= 0) {
            struct digest digest = digest_of_copy(copies->output[i]);
            json_string(&json, digest_key, digest.hex);
        }
    }
    json_integer(&json, "files", (int64_t)result->file_count);
    result_write_usage(&json, result);
    if (result->network) {
        connection_log_write(&json, result->network, result->broker_lost);
        connection_log_write_routes(&json, result->network);
    }
    result_write_error(&json, &result->error);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_interruption(const struct audit_log *log, const char *id, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "interrupted", id);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_session_start(const struct audit_log *log, const struct session_opening *opening, const struct plan *plan,
                        const struct runtime_class *class, const char *image_digest, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, opening->resumes ? "session_resume" : "session_start", log->session);
    write_sandbox(&json, plan, class, image_digest);
    json_string(&json, "workspace", opening->is_on_disk ? "disk" : "memory");
    if (opening->snapshot)
        json_string(&json, "snapshot", opening->snapshot);
    if (opening->forked_from)
        json_string(&json, "forked_from", opening->forked_from);
    write_origin(&json, log, plan->sandbox.policy, NULL);
    return end_event(log, &json, &body, AUDIT_ON_DISK, err);
}

int audit_session_network(const struct audit_log *log, const struct result *holder, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "session_network", log->session);
    connection_log_write(&json, holder->network, holder->broker_lost);
    connection_log_write_routes(&json, holder->network);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_session_stop(const struct audit_log *log, const char *event, const char *reason, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, event, log->session);
    json_string(&json, "reason", reason);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_session_expiry(const struct audit_log *log, int64_t expires_ms, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "session_expiry", log->session);
    audit_write_caller(&json, log, NULL);
    json_integer(&json, "expires_ms", expires_ms);
    return end_event(log, &json, &body, AUDIT_ON_DISK, err);
}

int audit_session_labels(const struct audit_log *log, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "session_labels", log->session);
    audit_write_caller(&json, log, NULL);
    return end_event(log, &json, &body, AUDIT_ON_DISK, err);
}

int audit_unknown_caller(const struct audit_log *log, const struct unknown_caller *caller, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "unknown_caller", caller->id[0] ? caller->id : NULL);
    json_string(&json, "status", status_name(STATUS_DENIED));
    if (caller->uid >= 0)
        json_integer(&json, "uid", caller->uid);
    origin_write(&json, &caller->origin);
    json_integer(&json, "count", (int64_t)caller->count);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_batch_start(const struct audit_log *log, const struct plan *plan, uint64_t job_count,
                      const struct names *preloads, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "batch_start", log->batch);
    json_string(&json, "role", plan->sandbox.role->name);
    json_integer(&json, "job_count", (int64_t)job_count);
    json_strings(&json, "preload", preloads);
    audit_write_caller(&json, log, plan->request);
    write_policy(&json, plan->sandbox.policy);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_batch_jobs(const struct audit_log *log, const struct announced_job *jobs, size_t count, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "batch_jobs", log->batch);
    json_list(&json, "jobs");
    for (const struct announced_job *job = jobs; job < jobs + count; job++) {
        json_object(&json, NULL);
        json_string(&json, "id", job->id);
        json_string(&json, "code_sha256", job->code.hex);
        json_object_end(&json);
    }
    json_list_end(&json);
    return end_event(log, &json, &body, AUDIT_ON_DISK, err);
}

int audit_batch_end(const struct audit_log *log, uint64_t results, const struct error *failure, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "batch_end", log->batch);
    json_integer(&json, "results", (int64_t)results);
    result_write_error(&json, failure);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_admin(const struct audit_log *log, const char *action, const char *id, const char *owner, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "admin", id);
    audit_write_caller(&json, log, NULL);
    json_string(&json, "action", action);
    json_string(&json, "owner", owner);
    return end_event(log, &json, &body, AUDIT_ON_DISK, err);
}

int audit_snapshot(const struct audit_log *log, const char *event, const char *id, const char *role, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, event, id);
    json_string(&json, "role", role);
    audit_write_caller(&json, log, NULL);
    return end_event(log, &json, &body, AUDIT_ON_DISK, err);
}

int audit_file(const struct audit_log *log, const struct audited_file *file, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, file->event, log->session);
    audit_write_caller(&json, log, NULL);
    if (file->operation)
        json_string(&json, "op", file->operation);
    json_string(&json, "path", file->path);
    if (file->new_path)
        json_string(&json, "to", file->new_path);
    json_integer(&json, "bytes", (int64_t)file->bytes);
    if (file->failure != ERROR_NONE)
        json_string(&json, "failure", error_code_name(file->failure));
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_port_open(const struct audit_log *log, unsigned port, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "port_open", log->session);
    audit_write_caller(&json, log, NULL);
    json_integer(&json, "port", port);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}

int audit_port_use(const struct audit_log *log, const struct port_use *uses, size_t count, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct json json = begin_event(&body, "port_use", log->session);
    audit_write_caller(&json, log, NULL);
    json_list(&json, "ports");
    for (const struct port_use *use = uses; use < uses + count; use++) {
        json_object(&json, NULL);
        if (use->port)
            json_integer(&json, "port", use->port);
        else
            json_null(&json, "port");
        json_integer(&json, "connections", (int64_t)use->connections);
        json_integer(&json, "refused", (int64_t)use->refused);
        json_integer(&json, "bytes_in", (int64_t)use->bytes_in);
        json_integer(&json, "bytes_out", (int64_t)use->bytes_out);
        json_object_end(&json);
    }
    json_list_end(&json);
    return end_event(log, &json, &body, AUDIT_BUFFERED, err);
}
