#include "runtime/approval/describe.h"

#include "runtime/audit/events.h"
#include "runtime/policy/attribute_fields.h"

/* A batch has a version of its own, so that a command which knows only jobs does not take it for an empty one. */
enum { JOB_QUESTION_VERSION = 1, BATCH_QUESTION_VERSION = 2 };

static void write_plan(struct json *json, const char *key, const struct plan *plan)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names seccomp = seccomp_plan_names(&arena, &plan->sandbox.seccomp);
    struct names network = destinations_as_names(&arena, &plan->sandbox.network);
    json_object(json, key);
    json_string(json, "policy_sha256", plan->sandbox.policy->digest.hex[0] ? plan->sandbox.policy->digest.hex : NULL);
    json_string(json, "role", plan->sandbox.role->name);
    json_string(json, "tier", plan->sandbox.tier->name);
    json_string(json, "image", plan->sandbox.image);
    json_string(json, "image_sha256", plan->sandbox.image_digest.hex[0] ? plan->sandbox.image_digest.hex : NULL);
    if (plan->sandbox.role->user != ROLE_USER_AGENT)
        json_string(json, "user", plan_user(plan));
    limits_write(json, "limits", &plan->sandbox.limits);
    json_strings(json, "seccomp", &seccomp);
    json_strings(json, "network", &network);
    json_strings(json, "secrets", &plan->sandbox.secrets);
    plan_write_mounts(json, &plan->sandbox);
    json_strings(json, "argv", &plan->process.argv);
    json_strings(json, "env", &plan->process.env);
    if (plan->process.cwd)
        json_string(json, "cwd", plan->process.cwd);
    if (plan->process.terminal.columns)
        terminal_size_write(json, "tty", plan->process.terminal);
    json_object_end(json);
}

static void add_list(struct sha256_ctx *hash, const struct names *list)
{
    digest_add_piece(hash, &(uint64_t){list->count}, sizeof(uint64_t));
    for (size_t i = 0; i < list->count; i++)
        digest_add_text(hash, list->items[i]);
}

struct digest describe_digest(const struct plan *plan)
{
    AUTO_BUFFER struct buffer settings = {0};
    struct json json = json_to_buffer(&settings, JSON_COMPACT);
    write_plan(&json, NULL, plan);
    json_finish(&json);

    struct sha256_ctx hash;
    sha256_init(&hash);
    digest_add_text(&hash, buffer_text(&settings));
    /* These lists are hashed again as raw bytes, since JSON cannot represent every byte. */
    add_list(&hash, &plan->process.argv);
    add_list(&hash, &plan->process.env);
    add_list(&hash, &plan->process.collect);
    if (plan->process.cwd)
        digest_add_text(&hash, plan->process.cwd);
    digest_add_bytes(&hash, plan->process.input);
    for (size_t i = 0; i < plan->process.file_count; i++) {
        const struct input_file *file = &plan->process.files[i];
        digest_add_text(&hash, file->path);
        digest_add_piece(&hash, &file->type, sizeof(file->type));
        digest_add_piece(&hash, &file->attributes, sizeof(file->attributes));
        digest_add_bytes(&hash, file->contents);
    }
    return digest_finish(&hash);
}

struct digest describe_batch_digest(const struct plan *plan, const struct approval_batch *batch)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    digest_add_text(&hash, batch->has_setup ? "batch with setup" : "batch");
    digest_add_text(&hash, describe_digest(plan).hex);
    add_list(&hash, batch->preloads);
    for (int64_t index = batch->has_setup ? -1 : 0; index < (int64_t)batch->job_count; index++)
        digest_add_text(&hash, describe_digest(batch->plan_job(batch->context, index)).hex);
    return digest_finish(&hash);
}

static void write_contents(struct json *json, const char *text_key, const char *base64_key, struct bytes bytes)
{
    if (bytes_are_utf8(bytes))
        json_long_text(json, text_key, bytes);
    else
        json_long_base64(json, base64_key, bytes);
}

static void write_files(struct json *json, const struct plan *plan)
{
    json_list(json, "files");
    for (size_t i = plan->process.language ? 1 : 0; i < plan->process.file_count; i++) {
        const struct input_file *file = &plan->process.files[i];
        json_object(json, NULL);
        json_string(json, "path", file->path);
        if (file->type == FILE_DIRECTORY)
            json_bool(json, "directory", true);
        else if (file->type == FILE_LINK)
            write_contents(json, "link", "link_base64", file->contents);
        else
            write_contents(json, "text", "base64", file->contents);
        json_bool(json, "executable", file->type == FILE_REGULAR && attributes_are_executable(&file->attributes));
        attributes_write(json, &file->attributes);
        json_object_end(json);
    }
    json_list_end(json);
}

static void write_request(struct json *json, const struct plan *plan)
{
    const struct request *request = plan->request;
    json_object(json, "request");
    json_string(json, "role", plan->sandbox.role->name);
    if (plan->process.language) {
        json_string(json, "language", plan->process.language->name);
        write_contents(json, "code", "code_base64", request->code);
        if (request->filename)
            json_string(json, "filename", request->filename);
        json_strings(json, "args", &request->args);
    } else {
        json_strings(json, "argv", &request->argv);
    }
    write_contents(json, "stdin", "stdin_base64", plan->process.input);
    json_object(json, "env");
    for (size_t i = 0; i < request->env.count; i++)
        json_string(json, request->env.items[i].name, request->env.items[i].value);
    json_object_end(json);
    write_files(json, plan);
    json_strings(json, "collect", &request->collect);
    json_object_end(json);
}

static void write_batch_job(struct json *json, const char *key, const struct approval_batch *batch, int64_t index)
{
    const struct plan *plan = batch->plan_job(batch->context, index);
    json_object(json, key);
    write_request(json, plan);
    write_plan(json, "plan", plan);
    json_object_end(json);
}

static void write_batch(struct json *json, const struct plan *plan, const struct approval_batch *batch)
{
    json_object(json, "batch");
    json_string(json, "role", plan->sandbox.role->name);
    write_files(json, plan);
    json_strings(json, "preload", batch->preloads);
    if (batch->has_setup)
        write_batch_job(json, "setup", batch, -1);
    else
        json_null(json, "setup");
    json_list(json, "jobs");
    for (int64_t index = 0; index < (int64_t)batch->job_count; index++)
        write_batch_job(json, NULL, batch, index);
    json_list_end(json);
    json_object_end(json);
}

void describe_as_json(struct json *json, const char *id, const struct approved_job *job, const struct audit_log *audit)
{
    json_object(json, NULL);
    json_integer(json, "version", job->batch ? BATCH_QUESTION_VERSION : JOB_QUESTION_VERSION);
    json_string(json, "id", id);
    json_string(json, "job_sha256", job->digest.hex);
    audit_write_caller(json, audit, job->plan.request);
    if (job->batch) {
        write_batch(json, &job->plan, job->batch);
    } else {
        write_request(json, &job->plan);
        write_plan(json, "plan", &job->plan);
    }
    json_object_end(json);
}
