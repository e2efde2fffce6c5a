#include "cmd/runtier/policy_diff.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "backends/table.h"
#include "cmd/runtier/server_command.h"
#include "cmd/runtier/verbs.h"
#include "engine/prepared_sandbox.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/policy/policy_changes.h"
#include "server/planning/session_opening.h"
#include "server/planning/session_spec.h"

/* A session that the new policy does not allow. Without an id, it stands for any with its role's defaults. */
struct stopped_session {
    const char *id, *name, *caller, *role;
    const char *effect, *reason;
};

struct review {
    struct arena *arena;
    struct engine engine;
    struct policy old, new;
    struct policy_changes changes;
    struct stopped_session *sessions;
    size_t session_count;
};

static void review_free(struct review *review)
{
    engine_close(&review->engine);
    policy_free(&review->old);
    policy_free(&review->new);
}

static void use_profile_of(struct arena *arena, struct settings *moved, const struct settings *original)
{
    if (original->seccomp.file && access(original->seccomp.file, F_OK) == 0)
        moved->seccomp.file = arena_string(arena, original->seccomp.file);
}

/*
 * The new policy is read as if it were in the old one's place, so that a relative path means the same in both. Only its
 * seccomp profiles, which may have been edited with it, are those beside it.
 */
static int load_policies(struct review *review, const char *old, const char *new, struct error *err)
{
    CLEANUP(policy_free) struct policy original = {0};
    AUTO_BUFFER struct buffer packed = {0};
    struct policy *moved = &review->new;
    if (policy_load(&review->old, old, backend_table, err) < 0 || policy_load(&original, new, backend_table, err) < 0)
        return -1;
    policy_pack(&original, &packed);
    if (policy_unpack(moved, review->old.path, &packed, backend_table, err) < 0)
        return -1;
    use_profile_of(&moved->arena, &moved->settings, &original.settings);
    for (size_t i = 0; i < moved->tier_names.count; i++)
        use_profile_of(&moved->arena, &moved->tiers[i].settings, &original.tiers[i].settings);
    for (size_t i = 0; i < moved->role_names.count; i++)
        use_profile_of(&moved->arena, &moved->roles[i].settings, &original.roles[i].settings);
    return 0;
}

/* As a reload does. The session is taken to be on the first class of its tier that is installed here. */
static int check_session(struct review *review, const struct request_head *head, const char *caller, struct error *err)
{
    CLEANUP(session_spec_free) struct session_spec spec;
    CLEANUP(request_head_free) struct request_head reviewed = {0};
    const struct tier *tier = head->plan.sandbox.tier;
    const struct runtime_class *class = NULL;
    const char *program;
    session_spec_make(&spec, head);
    if (tier->class_count == 0)
        return 0;
    if (engine_first_installed(&spec.arena, tier, &class, &program, err) < 0)
        class = tier->classes[0];
    spec.runtime = runtime_digest(class);
    if (caller && names_contain(&review->new.role_names, spec.role) &&
        session_check_caller(&review->new, caller, spec.role, err) < 0)
        return -1;
    return session_spec_review(&spec, &review->engine, &review->new, &reviewed, err);
}

static const char *copy_text(struct review *review, const char *text)
{
    return text ? arena_string(review->arena, text) : NULL;
}

/* The head has its plan under the old policy. */
static void review_session(struct review *review, const struct request_head *head, const char *id, const char *name,
                           const char *caller)
{
    const struct role *role = head->plan.sandbox.role;
    struct error why;
    if (role->needs_approval || check_session(review, head, caller, &why) == 0)
        return;
    *ARENA_PUSH(review->arena, review->sessions, review->session_count) = (struct stopped_session){
        .id = copy_text(review, id),
        .name = copy_text(review, name),
        .caller = copy_text(review, caller),
        .role = copy_text(review, role->name),
        .effect = role->workspace_in_memory ? "ended" : "paused",
        .reason = copy_text(review, why.message),
    };
}

static void review_roles(struct review *review)
{
    for (size_t i = 0; i < review->old.role_names.count; i++) {
        CLEANUP(request_head_free) struct request_head head;
        request_head_of_role(&head, review->old.roles[i].name, NULL);
        if (request_head_plan(&head, &review->engine, &review->old, &(struct error){0}) == 0)
            review_session(review, &head, NULL, NULL, NULL);
    }
}

/* Returns the request that would create a session as the server describes it. */
static const struct node *request_for(struct arena *arena, const struct node *session)
{
    static const char *const limits[][2] = {
        {"memory", "memory_bytes"}, {"cpus", "cpus"}, {"pids", "pids"}, {"disk", "disk_bytes"}};
    const struct node *request = NULL, *secrets = node_get(session, "secrets");
    struct names secret_names = {0};
    for (const char *const *key = KEYS("role", "tier", "image", "network", "keep_variables"); *key; key++)
        request = node_with(arena, request, *key, node_get(session, *key));
    if (strcmp(node_text(session, "user", ""), role_user_names[ROLE_USER_IMAGE]) != 0)
        request = node_with(arena, request, "user", node_get(session, "user"));
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        request = node_with_path(arena, request, KEYS("limits", limits[i][0]),
                                 node_find(session, KEYS("limits", limits[i][1])));
    for (size_t i = 0; i < node_count(secrets); i++)
        names_add(arena, &secret_names, node_text(secrets->members[i].value, "name", ""));
    return node_with(arena, request, "secrets", node_of_names(arena, &secret_names));
}

static int review_served_sessions(struct review *review, struct invocation *invocation, struct error *err)
{
    struct client_request request;
    const struct node *answer;
    if (command_request(invocation, "GET", "/v1/sessions?all=true", &request, err) < 0 ||
        command_ask(invocation, &request, &answer, err) < 0)
        return -1;
    const struct node *sessions = node_get(answer, "sessions");
    for (size_t i = 0; i < node_count(sessions); i++) {
        CLEANUP(request_head_free) struct request_head head = {0};
        const struct node *session = sessions->members[i].value;
        const char *id = node_text(session, "id", "");
        if (strcmp(node_text(session, "state", ""), "running") != 0)
            continue;
        if (request_head_of_session(&head, request_for(&head.request.arena, session), err) < 0 ||
            request_head_plan(&head, &review->engine, &review->old, err) < 0)
            return fail_within(err, "OLD is not the server's policy, since it does not allow the session %.100s", id);
        review_session(review, &head, id, node_text(session, "name", NULL), node_text(session, "caller", NULL));
    }
    return 0;
}

/* The state directory has the sessions whose files are on disk, and does not tell which of them are running. */
static void review_stored_sessions(struct review *review)
{
    CLEANUP(state_close) struct state state = {.fd = -1};
    const struct volume_store store = {.state = &state};
    struct names ids = {0};
    struct error err;
    if (state_open(&state, review->engine.state_path, STATE_EXISTING, &err) < 0 ||
        (state.fd >= 0 && list_directory(review->arena, state.fd, VOLUMES_DIRECTORY "/sessions", &ids) < 0 &&
         errno != ENOENT))
        say("cannot list the sessions in %s; run this as root, or give --socket", review->engine.state_path);
    for (size_t i = 0; i < ids.count; i++) {
        CLEANUP(opening_free) struct opening opening;
        struct request_message message = {.operation = API_REOPEN_SESSION};
        snprintf(message.target, sizeof(message.target), "%s", ids.items[i]);
        if (opening_read(&opening, &message, &(struct buffer){0}, &store, NULL, &err) == 0 &&
            opening_plan(&opening, &review->engine, &review->old, &err) == 0)
            review_session(review, &opening.head, ids.items[i], opening.head.session_name, opening.source.caller);
    }
}

static size_t count_weaker(const struct review *review)
{
    size_t count = 0;
    for (size_t i = 0; i < review->changes.count; i++)
        count += review->changes.items[i].is_weaker;
    return count;
}

static void print_changes(const struct review *review, const char *heading, bool weaker)
{
    for (size_t i = 0; i < review->changes.count; i++) {
        const struct policy_change *change = &review->changes.items[i];
        if (change->is_weaker == weaker) {
            printf("%s  %s: %s\n", heading, PRINTABLE(change->subject), PRINTABLE(change->text));
            heading = "";
        }
    }
}

static void print_text(const struct review *review)
{
    if (count_weaker(review) == 0)
        puts("Nothing gets weaker.");
    print_changes(review, "Weaker:\n", true);
    print_changes(review, "Changed:\n", false);
    puts(review->session_count ? "Sessions that a reload would stop:" : "A reload would stop no session.");
    for (size_t i = 0; i < review->session_count; i++) {
        const struct stopped_session *session = &review->sessions[i];
        if (!session->id)
            printf("  any with the defaults of %s", session->role);
        else
            printf("  %s (%s%s%s)", PRINTABLE(session->id), session->role, session->name ? ", named " : "",
                   PRINTABLE(session->name ? session->name : ""));
        if (session->caller)
            printf(" of %s", PRINTABLE(session->caller));
        printf(" would be %s: %s\n", session->effect, session->reason);
    }
}

static void write_changes(struct json *json, const struct review *review, const char *key, bool weaker)
{
    json_list(json, key);
    for (size_t i = 0; i < review->changes.count; i++) {
        if (review->changes.items[i].is_weaker != weaker)
            continue;
        json_object(json, NULL);
        json_string(json, "subject", review->changes.items[i].subject);
        json_string(json, "change", review->changes.items[i].text);
        json_object_end(json);
    }
    json_list_end(json);
}

static void print_json(const struct review *review)
{
    struct json json = report_begin();
    json_bool(&json, "ok", true);
    write_changes(&json, review, "weaker", true);
    write_changes(&json, review, "changed", false);
    json_list(&json, "sessions");
    for (size_t i = 0; i < review->session_count; i++) {
        const struct stopped_session *session = &review->sessions[i];
        json_object(&json, NULL);
        json_string(&json, "id", session->id);
        json_string(&json, "name", session->name);
        json_string(&json, "caller", session->caller);
        json_string(&json, "role", session->role);
        json_string(&json, "effect", session->effect);
        json_string(&json, "reason", session->reason);
        json_object_end(&json);
    }
    json_list_end(&json);
    report_end(&json);
}

static int make_review(struct review *review, struct invocation *invocation, struct error *err)
{
    const struct names *operands = &invocation->operands;
    if (engine_survey(&review->engine, option_state_path(invocation), err) < 0)
        return -1;
    option_check_server(invocation);
    if (invocation->usage.code != ERROR_NONE) {
        *err = invocation->usage;
        return -1;
    }
    if (operands->count != 3)
        return fail(err, ERROR_INVALID_REQUEST, "write: runtier policy diff OLD NEW");
    if (load_policies(review, operands->items[1], operands->items[2], err) < 0)
        return -1;
    review->changes = policy_compare(review->arena, &review->old, &review->new);
    review_roles(review);
    if (option_server(invocation))
        return review_served_sessions(review, invocation, err);
    review_stored_sessions(review);
    return 0;
}

int policy_diff(struct invocation *invocation)
{
    CLEANUP(review_free) struct review review = {.arena = &invocation->arena};
    struct error err;
    if (make_review(&review, invocation, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    (wants_json(invocation) ? print_json : print_text)(&review);
    return option_value(invocation, OPTION_FAIL_IF_WORSE) && count_weaker(&review) ? EXIT_CHECK_FAILED : 0;
}
