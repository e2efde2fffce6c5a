#include "cmd/front/render_descriptions.h"

#include <sys/param.h>

#include "runtime/base/clock.h"
#include "server/protocol/descriptions.h"

static void write_description(struct json *json, const struct description *description)
{
    if (description->session_id) {
        json_string(json, "id", description->session_id);
        json_string(json, "name", description->session_name);
        json_bool(json, "keep_variables", description->keeps_variables);
    } else {
        json_string(json, "description", description->role_description);
    }
    json_string(json, "role", description->role);
    json_string(json, "tier", description->tier);
    json_string(json, "image", description->image);
    json_string(json, "user", description->user);
    json_strings(json, "languages", &description->languages);
    limits_write(json, "limits", &description->limits);
    limits_write(json, "max_limits", &description->max_limits);
    json_strings(json, "network", &description->network);
    json_list(json, "secrets");
    for (size_t i = 0; i < description->secret_count; i++) {
        json_object(json, NULL);
        json_string(json, "name", description->secrets[i].name);
        json_string(json, "env", description->secrets[i].variable);
        json_string(json, "delivery", description->secrets[i].is_route ? "route" : "env");
        json_object_end(json);
    }
    json_list_end(json);
    json_strings(json, "mounts", &description->mounts);
    json_bool(json, "approval", description->needs_approval);
    json_string(json, "workspace", description->workspace_in_memory ? "memory" : "disk");
}

static void write_time(struct json *json, const char *key, int64_t epoch_ms)
{
    json_string(json, key, clock_format((char[40]){0}, epoch_ms));
}

static int add_session_state(struct renderer *renderer, struct arena *arena)
{
    struct json *json = &renderer->json;
    struct session_state state;
    if (session_state_unpack(arena, &renderer->rest, &state) < 0)
        return -1;
    if (renderer->event.header.number != ANSWER_STATE)
        json_bool(json, "created", renderer->event.header.number == ANSWER_CREATED);
    json_string(json, "caller", state.caller);
    json_string(json, "state", state.is_paused ? "paused" : "running");
    labels_write(json, &state.labels);
    write_time(json, "created_at", state.created_ms);
    write_time(json, "expires_at", state.expires_ms);
    json_object(json, "usage");
    json_integer(json, "memory_bytes", (int64_t)state.memory_bytes);
    json_integer(json, "disk_bytes", (int64_t)state.disk_bytes);
    json_bool(json, "has_processes", state.has_processes);
    json_object_end(json);
    return 0;
}

static int add_next_description(struct renderer *renderer)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct description description;
    if (description_unpack(&arena, &renderer->rest, &description) < 0)
        return -1;
    json_object(&renderer->json, NULL);
    write_description(&renderer->json, &description);
    if (renderer->event.header.kind != EVENT_ROLE && add_session_state(renderer, &arena) < 0)
        return -1;
    json_object_end(&renderer->json);
    return 0;
}

int render_open_process(struct renderer *renderer)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct json *json = &renderer->json;
    struct process_description process;
    if (process_description_unpack(&arena, &renderer->rest, &process) < 0)
        return -1;
    json_object(json, NULL);
    json_string(json, "id", process.id);
    if (process.pid)
        json_integer(json, "pid", process.pid);
    else
        json_null(json, "pid");
    json_string(json, "command", process.command);
    write_time(json, "started", process.started_ms);
    json_integer(json, "offset", (int64_t)process.output_offset);
    json_string(json, "state", process.has_ended ? "ended" : "running");
    if (process.has_ended) {
        result_write_verdict(
            json, &(struct result){.status = process.status, .exit_code = process.exit_code, .signal = process.signal});
        return 0;
    }
    json_null(json, "status");
    json_null(json, "exit_code");
    json_null(json, "signal");
    return 0;
}

static int add_next_process(struct renderer *renderer)
{
    if (render_open_process(renderer) < 0)
        return -1;
    json_object_end(&renderer->json);
    return 0;
}

static int add_next_snapshot(struct renderer *renderer)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct json *json = &renderer->json;
    struct snapshot_description snapshot;
    if (snapshot_description_unpack(&arena, &renderer->rest, &snapshot) < 0)
        return -1;
    json_object(json, NULL);
    json_string(json, "id", snapshot.id);
    json_string(json, "caller", snapshot.caller);
    json_string(json, "session", snapshot.session);
    json_string(json, "role", snapshot.role);
    json_string(json, "image", snapshot.image);
    write_time(json, "created_at", snapshot.created_ms);
    json_integer(json, "bytes", (int64_t)snapshot.bytes);
    json_object_end(json);
    return 0;
}

static int add_next_run(struct renderer *renderer)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct json *json = &renderer->json;
    struct run_description run;
    if (run_description_unpack(&arena, &renderer->rest, &run) < 0)
        return -1;
    json_object(json, NULL);
    json_string(json, "id", run.id);
    json_string(json, "kind", run.kind);
    json_string(json, "caller", run.caller);
    json_string(json, "role", run.role);
    json_string(json, "session", run.session);
    json_string(json, "state", run.waits_for ? "queued" : "running");
    json_string(json, "waits_for", run.waits_for);
    labels_write(json, &run.labels);
    write_time(json, "created_at", run.arrived_ms);
    json_integer(json, "age_ms", MAX(clock_epoch_ms() - run.arrived_ms, 0));
    json_object_end(json);
    return 0;
}

static const struct {
    const char *list_name;
    int (*add_next)(struct renderer *renderer);
} described[EVENT_KIND_COUNT] = {
    [EVENT_ROLE] = {.add_next = add_next_description},
    [EVENT_SESSION] = {.add_next = add_next_description},
    [EVENT_SNAPSHOT] = {.add_next = add_next_snapshot},
    [EVENT_SESSIONS] = {"sessions", add_next_description},
    [EVENT_SNAPSHOTS] = {"snapshots", add_next_snapshot},
    [EVENT_PROCESSES] = {"processes", add_next_process},
    [EVENT_RUNS] = {"runs", add_next_run},
};

int render_next_description(struct renderer *renderer)
{
    return described[renderer->event.header.kind].add_next(renderer);
}

const char *description_list_name(enum event_kind kind)
{
    return described[kind].list_name;
}
