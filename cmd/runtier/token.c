/* `runtier token new`. */
#include <string.h>

#include "cmd/runtier/verbs.h"
#include "runtime/base/digest.h"
#include "runtime/base/field.h"

int verb_token(struct invocation *invocation)
{
    char first[RANDOM_ID_LENGTH + 1], second[RANDOM_ID_LENGTH + 1];
    struct error err;
    if (choose_action(invocation, KEYS("new"), 0, &err) < 0)
        return report_failure(invocation, &err, EXIT_CANNOT_RUN);
    random_id(first);
    random_id(second);
    AUTO_FREE char *token = xformat("%s%s%s", option_value(invocation, OPTION_E2B_FORM) ? "e2b_" : "", first, second);
    struct digest digest = digest_of(token, strlen(token));
    if (!wants_json(invocation)) {
        printf("%s\ntoken_sha256: \"%s\"\n", token, digest.hex);
        return 0;
    }
    struct json json = report_begin();
    json_bool(&json, "ok", true);
    json_string(&json, "token", token);
    json_string(&json, "token_sha256", digest.hex);
    report_end(&json);
    return 0;
}
