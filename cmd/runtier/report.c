/* How the verbs print their output and their failures, as text or as JSON. */
#include "cmd/runtier/verbs.h"

#include "runtime/result/result.h"

bool wants_json(const struct invocation *invocation)
{
    return option_value(invocation, OPTION_JSON) != NULL;
}

struct json report_begin(void)
{
    struct json json = json_to_stream(stdout, JSON_INDENTED);
    json_object(&json, NULL);
    return json;
}

void report_end(struct json *json)
{
    json_object_end(json);
    json_finish(json);
}

int report_failure(const struct invocation *invocation, const struct error *err, int exit_code)
{
    if (!wants_json(invocation)) {
        say("%s", err->message);
        return exit_code;
    }
    struct json json = report_begin();
    json_bool(&json, "ok", false);
    json_string(&json, "status", status_name(status_of_error(err->code)));
    result_write_error(&json, err);
    report_end(&json);
    return exit_code;
}

void say(const char *format, ...)
{
    struct error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, ERROR_NONE, format, arguments);
    va_end(arguments);
    fprintf(stderr, "runtier: %s\n", line.message);
}

int choose_action(const struct invocation *invocation, const char *const *actions, size_t more, struct error *err)
{
    const struct names *operands = &invocation->operands;
    struct names known = names_of(actions);
    const char *action = operands->count ? operands->items[0] : "";
    long index = names_find(&known, action);
    if (index < 0)
        return fail(err, ERROR_INVALID_REQUEST, "%s%.100s; %s", *action ? "unknown action " : "an action is needed",
                    action, SUGGEST(action, &known));
    if (operands->count > more + 1)
        return fail(err, ERROR_INVALID_REQUEST, "unexpected argument %.100s; see --help", operands->items[more + 1]);
    return (int)index;
}
