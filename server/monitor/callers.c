/* Who is calling, and what they may use. */
#include <nettle/memops.h>
#include <string.h>
#include <unistd.h>

#include "server/monitor/monitor.h"

static const struct caller *find_by_uid(const struct policy *policy, int64_t uid)
{
    for (size_t i = 0; uid >= 0 && i < policy->server.caller_count; i++)
        if (policy->server.callers[i].uid == uid)
            return &policy->server.callers[i];
    return NULL;
}

static const struct caller *find_by_token(const struct policy *policy, const struct digest *token)
{
    for (size_t i = 0; i < policy->server.caller_count; i++)
        if (memeql_sec(policy->server.callers[i].token.hex, token->hex, DIGEST_HEX_LENGTH))
            return &policy->server.callers[i];
    return NULL;
}

static bool is_operator(int64_t uid)
{
    return uid == 0 || uid == geteuid();
}

bool uid_is_known(const struct policy *policy, int64_t uid)
{
    return is_operator(uid) || find_by_uid(policy, uid);
}

int caller_identify(const struct policy *policy, struct queued_request *request, const struct caller **known,
                    struct error *err)
{
    struct worker_command *command = &request->command;
    bool has_token = request->token.hex[0];
    int64_t uid = command->caller.uid;
    *known = has_token ? find_by_token(policy, &request->token) : find_by_uid(policy, uid);
    if (!*known && has_token)
        return fail(err, ERROR_UNKNOWN_CALLER, "the token is not that of any of the policy's callers");
    if (!*known && uid < 0)
        return fail(err, ERROR_UNKNOWN_CALLER, "TCP needs a token; send the header \"Authorization: Bearer TOKEN\"");
    if (!*known && !is_operator(uid))
        return fail(err, ERROR_UNKNOWN_CALLER,
                    "the policy's callers do not name uid %lld; ask for {name: ..., uid: %lld, roles: [...]} there",
                    (long long)uid, (long long)uid);
    snprintf(command->caller.name, sizeof(command->caller.name), "%s", *known ? (*known)->name : OPERATOR_NAME);
    return 0;
}

int caller_check_role(const struct caller *known, const char *role, struct error *err)
{
    if (!known || (role && names_contain(&known->roles, role)))
        return 0;
    return fail(err, ERROR_ROLE_DENIED, "role: the caller %s %s%.100s; %s", known->name,
                role ? "may not use the role " : "must name one", role ? role : "", SUGGEST("", &known->roles));
}

struct account *account_of(struct monitor *monitor, const char *name)
{
    struct account *account = monitor->accounts;
    while (account && strcmp(account->name, name) != 0)
        account = account->next;
    if (!account) {
        account = xcalloc(1, sizeof(*account));
        account->next = monitor->accounts;
        snprintf(account->name, sizeof(account->name), "%s", name);
        monitor->accounts = account;
    }
    return account;
}
