#include "cmd/kube/token_review.h"

#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/field.h"
#include "runtime/base/json.h"
#include "runtime/base/node_edit.h"

#define REVIEWS_PATH "/apis/authentication.k8s.io/v1/tokenreviews"
#define PATIENCE (5 * SECOND)

int token_review(struct api *api, const char *token, const char *audience, char *user, size_t size, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    const struct names wanted = names_of(KEYS(audience));
    struct json json = json_to_buffer(&body, JSON_COMPACT);
    json_object(&json, NULL);
    json_object(&json, "spec");
    json_string(&json, "token", token);
    json_strings(&json, "audiences", &wanted);
    json_object_end(&json);
    json_object_end(&json);
    json_finish(&json);
    CLEANUP(api_call_free)
    struct api_call call = {"POST", REVIEWS_PATH, &body, "review a token", clock_now() + PATIENCE};
    if (api_perform(api, &call, err) < 0)
        return -1;
    const struct node *status = node_get(call.reply, "status");
    /* An authenticator that knows nothing of audiences accepts a token without naming the one that was asked for. */
    const struct names audiences = node_names(&call.arena, node_get(status, "audiences"));
    bool is_good = node_is_true(node_get(status, "authenticated")) && names_contain(&audiences, audience);
    snprintf(user, size, "%s", is_good ? node_text(node_get(status, "user"), "username", "") : "");
    return 0;
}
