/* `runtier audit`, and its action `verify`. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "cmd/runtier/audit_list.h"
#include "cmd/runtier/verbs.h"
#include "runtime/audit/reader.h"
#include "runtime/base/field.h"
#include "runtime/base/text.h"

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
    for (enum option option = OPTION_CALLER; option <= OPTION_ROWS; option++) {
        if (option_value(invocation, option)) {
            error_set(&err, ERROR_INVALID_REQUEST, "%s is for `audit list`; the chain is verified whole",
                      option_flag(option));
            return report_failure(invocation, &err, EXIT_CANNOT_RUN);
        }
    }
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
        json_bool(&json, "begins_by_retention", verdict.begins_by_retention);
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
            printf("It begins at record %" PRIu64 "; the files before that %s.\n", verdict.first_sequence,
                   verdict.begins_by_retention ? "were deleted by retention" : "are not here");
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
    return action == LIST ? audit_list(invocation, &state) : verify(invocation, &state);
}
