/* `runtier ps` and `runtier kill`. */
#include <string.h>

#include "cmd/runtier/server_command.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/field.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"

#define ROW "%-24s  %-10s  %-16s  %-12s  %-24s  %9s  %-28s  %s\n"

static void print_runs(const struct node *answer)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct node *runs = node_get(answer, "runs");
    printf(ROW, "ID", "KIND", "CALLER", "ROLE", "SESSION", "AGE", "STATE", "LABELS");
    for (size_t i = 0; runs && i < runs->count; i++) {
        const struct node *run = runs->members[i].value;
        const char *waits_for = node_text(run, "waits_for", NULL);
        unsigned seconds = (unsigned)(node_unsigned(node_get(run, "age_ms"), 0) / 1000);
        AUTO_FREE char *age = xformat("%u:%02u:%02u", seconds / 3600, seconds / 60 % 60, seconds % 60);
        AUTO_FREE char *state = waits_for ? xformat("waits for %s", waits_for) : xformat("running");
        printf(ROW, PRINTABLE(node_text(run, "id", "")), PRINTABLE(node_text(run, "kind", "")),
               PRINTABLE(node_text(run, "caller", "")), PRINTABLE(node_text(run, "role", "")),
               PRINTABLE(node_text(run, "session", "-")), age, PRINTABLE(state),
               PRINTABLE(text_of_labels(&arena, node_get(run, "labels"))));
    }
}

int verb_ps(struct invocation *invocation)
{
    return command_call(invocation, &(struct server_command){.method = "GET", .path = "/v1/runs", .print = print_runs});
}

int verb_kill(struct invocation *invocation)
{
    static const struct error usage = {ERROR_INVALID_REQUEST, "give one id from `runtier ps`: runtier kill ID"};
    if (invocation->operands.count != 1)
        return report_failure(invocation, &usage, EXIT_CANNOT_RUN);
    const char *path = command_path(invocation, "/v1/runs", invocation->operands.items[0], "");
    return command_call(invocation, &(struct server_command){.method = "DELETE", .path = path});
}
