#include "backends/kubernetes/token_review.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/kubernetes/helper.h"
#include "runtime/base/json.h"
#include "runtime/base/process.h"
#include "runtime/base/text.h"

#define USER_PREFIX "system:serviceaccount:"

enum { PATIENCE_SECONDS = 15 };

void token_review_main(const struct policy *policy, const char *token, int socket)
{
    struct arena arena = {0};
    struct buffer text = {0};
    struct json json = json_to_buffer(&text, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "kubeconfig", policy->server.token_review.kubeconfig);
    json_string(&json, "token", token);
    json_string(&json, "audience", policy->server.token_review.audience);
    json_object_end(&json);
    json_finish(&json);
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    int given[HELPER_FD_COUNT] = {nothing, nothing, nothing, socket, helper_store_order(&text)};
    /* The helper has a deadline of its own, which a file that blocks would defeat. */
    alarm(PATIENCE_SECONDS);
    helper_execute(helper_path(&arena, HELPER_NAME), policy, given);
}

int token_review_read(int socket, char account[SERVICE_ACCOUNT_MAX + 1], struct error *err)
{
    struct helper_report report;
    if (recv(socket, &report, sizeof(report), 0) != (ssize_t)sizeof(report))
        return fail(err, ERROR_SYSTEM, HELPER_NAME " was killed, could not start, or gave no answer in time");
    report.text[sizeof(report.text) - 1] = '\0';
    if (report.kind != HELPER_REVIEWED)
        return fail(err, ERROR_SYSTEM, "%.900s", report.text);
    account[0] = '\0';
    if (!starts_with(report.text, USER_PREFIX))
        return 0;
    char *name = report.text + strlen(USER_PREFIX);
    const char *namespace = strsep(&name, ":");
    if (name && is_kubernetes_name(namespace, false) && is_kubernetes_name(name, true))
        snprintf(account, SERVICE_ACCOUNT_MAX + 1, "%.63s/%.253s", namespace, name);
    return 0;
}
