/* `runtier audit list` and `runtier audit verify`. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "cmd/runtier/verbs.h"
#include "runtime/audit/reader.h"
#include "runtime/base/field.h"
#include "runtime/base/text.h"

#define ROW_FORMAT "%-24s  %-24s  %-13s  %-12s  %-8s  %s\n"

struct listing {
    struct json json; /* if it has no generator, a table is printed instead */
    uint64_t to_skip, unreadable;
};

static void count_record(void *count, struct buffer *line, bool ended, const struct chain_link *link)
{
    (void)line;
    (void)ended;
    *(uint64_t *)count += link != NULL;
}

static void print_row(struct arena *arena, const struct node *record)
{
    const char *detail = node_text(record, "status", node_text(record, "decision", node_text(record, "answer", "")));
    const char *extra = node_text(record, "exit_code", node_text(record, "signal", node_text(record, "command", "")));
    extra = node_text(node_get(record, "error"), "code", extra);
    printf(ROW_FORMAT, PRINTABLE(node_text(record, "time", "")), PRINTABLE(node_text(record, "id", "")),
           PRINTABLE(node_text(record, "event", "")), PRINTABLE(node_text(record, "role", "-")),
           PRINTABLE(node_text(record, "backend", "-")),
           PRINTABLE(arena_format(arena, "%s%s%s", detail, *extra ? " " : "", extra)));
}

static void list_record(void *context, struct buffer *line, bool ended, const struct chain_link *link)
{
    (void)ended;
    struct listing *listing = context;
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *record;
    struct error ignored;
    if (link && listing->to_skip)
        listing->to_skip--;
    else if (!link || json_parse(&arena, line, &record, &ignored) < 0)
        listing->unreadable++;
    else if (listing->json.generator)
        json_node(&listing->json, NULL, record);
    else
        print_row(&arena, record);
}

static int list(struct invocation *invocation, const struct state *state)
{
    const struct document flags = {.name = NULL, .code = ERROR_INVALID_REQUEST, .arena = &invocation->arena};
    struct field flag = field_of_text(&flags, "--last", option_value(invocation, OPTION_LAST));
    struct listing listing = {0};
    uint64_t last = UINT64_MAX, total = 0;
    struct error err;
    if (field_unsigned(&flag, UINT32_MAX, &last, &err) < 0 || audit_read(state, count_record, &total, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    listing.to_skip = total > last ? total - last : 0;

    if (wants_json(invocation)) {
        listing.json = json_to_stream(stdout, JSON_INDENTED);
        json_list(&listing.json, NULL);
    } else {
        printf(ROW_FORMAT, "TIME", "ID", "EVENT", "ROLE", "BACKEND", "OUTCOME");
    }
    int outcome = audit_read(state, list_record, &listing, &err);
    if (listing.json.generator) {
        json_list_end(&listing.json);
        json_finish(&listing.json);
    }
    if (listing.unreadable)
        say("lines that are not records: %" PRIu64 "; see `runtier audit verify`", listing.unreadable);
    if (outcome < 0)
        say("%s", err.message);
    return outcome < 0 ? EXIT_CANNOT_RUN : 0;
}

static int check_verifiable(const struct state *state, const char *head, struct error *err)
{
    if (head && (strlen(head) != DIGEST_HEX_LENGTH || !is_hex(head, DIGEST_HEX_LENGTH)))
        return fail(err, ERROR_INVALID_REQUEST, "--head: give all 64 digits of a head that `audit verify` printed");
    /* A missing log is an error, or else a nightly check would go on passing after the log was deleted. */
    if (state->fd < 0 || (faccessat(state->fd, AUDIT_LOG_NAME, F_OK, 0) < 0 && errno == ENOENT))
        return fail(err, ERROR_AUDIT_FAILED,
                    "there is no " AUDIT_LOG_NAME
                    " in %.300s: nothing has run yet, it was removed, or --state-dir is wrong",
                    state->path);
    return 0;
}

static int verify(const struct invocation *invocation, const struct state *state)
{
    struct audit_verdict verdict;
    struct error err;
    const char *head = option_value(invocation, OPTION_HEAD);
    if (check_verifiable(state, head, &err) < 0 || audit_verify(state, head, &verdict, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (wants_json(invocation)) {
        struct json json = report_begin();
        json_bool(&json, "ok", !verdict.fault);
        json_integer(&json, "records", (int64_t)verdict.records);
        json_integer(&json, "torn", (int64_t)verdict.torn);
        json_string(&json, "head", verdict.head.hex);
        json_string(&json, "fault", verdict.fault);
        json_integer(&json, "first_seq", (int64_t)verdict.first_sequence);
        if (verdict.fault_line) {
            json_string(&json, "file", verdict.fault_file);
            json_integer(&json, "line", (int64_t)verdict.fault_line);
        }
        report_end(&json);
    } else if (verdict.fault_line) {
        printf("The chain is broken at line %" PRIu64 " of %s: %s.\n", verdict.fault_line,
               PRINTABLE(verdict.fault_file), verdict.fault);
    } else if (verdict.fault) {
        printf("The chain is broken: %s.\n", verdict.fault);
    } else {
        printf("The chain is whole; records: %" PRIu64 ", torn by a crash: %" PRIu64 "\nhead %s\n", verdict.records,
               verdict.torn, verdict.head.hex);
        if (verdict.first_sequence > 1)
            printf("It begins at record %" PRIu64 "; the files before that are not here.\n", verdict.first_sequence);
    }
    return verdict.fault ? EXIT_CHECK_FAILED : 0;
}

int verb_audit(struct invocation *invocation)
{
    enum { LIST, VERIFY };
    CLEANUP(state_close) struct state state = {.fd = -1};
    struct error err;
    int action = choose_action(invocation, KEYS("list", "verify"), 0, &err);
    if (action < 0 || state_open(&state, option_state_path(invocation), STATE_EXISTING, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (state.fd < 0 && action == LIST)
        say("there is no state directory %s, so the log is empty", state.path);
    return action == LIST ? list(invocation, &state) : verify(invocation, &state);
}
