/* `runtier snapshot`. `runtier session snapshot` makes one. */
#include "cmd/runtier/server_command.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/field.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"

enum action { LIST, REMOVE };

static void print_list(const struct node *answer)
{
    const struct node *snapshots = node_get(answer, "snapshots");
    printf("%-24s  %-24s  %-12s  %-24s  %12s  %s\n", "ID", "SESSION", "ROLE", "CREATED", "SIZE", "CALLER");
    for (size_t i = 0; snapshots && i < snapshots->count; i++) {
        const struct node *snapshot = snapshots->members[i].value;
        printf("%-24s  %-24s  %-12s  %-24s  %8.1f MiB  %s\n", PRINTABLE(node_text(snapshot, "id", "")),
               PRINTABLE(node_text(snapshot, "session", "")), PRINTABLE(node_text(snapshot, "role", "")),
               PRINTABLE(node_text(snapshot, "created_at", "")),
               (double)node_unsigned(node_get(snapshot, "bytes"), 0) / (1 << 20),
               PRINTABLE(node_text(snapshot, "caller", "")));
    }
}

int verb_snapshot(struct invocation *invocation)
{
    const struct names *operands = &invocation->operands;
    struct error err;
    int action = choose_action(invocation, KEYS("list", "rm"), 1, &err);
    if (action >= 0 && operands->count != (action == REMOVE ? 2U : 1U))
        action = fail(&err, ERROR_INVALID_REQUEST, "write: runtier snapshot %s", action == REMOVE ? "rm ID" : "list");
    if (action < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    if (action == LIST)
        return command_call(invocation, &(struct server_command){
                                            .method = "GET", .path = "/v1/snapshots?all=true", .print = print_list});
    const char *path = command_path(invocation, "/v1/snapshots", operands->items[1], "");
    return command_call(invocation, &(struct server_command){.method = "DELETE", .path = path});
}
