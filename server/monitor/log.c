#include "server/monitor/log.h"

#include <limits.h>
#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "server/monitor/audit_chores.h"
#include "server/monitor/sessions.h"
#include "server/protocol/status_label.h"

static uint64_t lines_dropped;
static bool only_problems;

void log_only_problems(void)
{
    only_problems = true;
}

static struct json begin_line(struct buffer *line, const char *level, const char *event)
{
    struct json json = json_to_buffer(line, JSON_COMPACT);
    json_object(&json, NULL);
    json_string(&json, "time", TIMESTAMP());
    json_string(&json, "level", level);
    json_string(&json, "event", event);
    return json;
}

/* A line is dropped rather than wait for a reader that has stalled. It is the audit log that misses nothing. */
static void end_line(struct json *json, struct buffer *line)
{
    if (lines_dropped)
        json_integer(json, "lines_dropped", (int64_t)lines_dropped);
    json_object_end(json);
    json_finish(json);
    buffer_add(line, "\n");
    bool written = line->length <= PIPE_BUF && poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0 &&
                   write_all(STDERR_FILENO, line->data, line->length) == 0;
    lines_dropped = written ? 0 : lines_dropped + 1;
}

void log_event(const char *level, const char *event, const char *const *pairs)
{
    if (only_problems && strcmp(level, "info") == 0)
        return;
    AUTO_BUFFER struct buffer line = {0};
    struct json json = begin_line(&line, level, event);
    for (; *pairs; pairs += 2)
        json_string(&json, pairs[0], pairs[1]);
    end_line(&json, &line);
}

void log_request(const struct queued_request *request, enum error_code failure, const struct worker_report *report,
                 const struct error *err)
{
    /* A private server's only client has the reply already. */
    if (only_problems)
        return;
    if (failure == ERROR_UNKNOWN_CALLER && !request->account)
        audit_chores_note_unknown_caller(request->command.id, &request->command.caller);
    if (request_needs(request)->is_frequent && request->account)
        return;
    AUTO_BUFFER struct buffer line = {0};
    unsigned label = status_label(failure);
    const char *event = request_needs(request)->log_event;
    bool was_carried_out = report && event && (label == status_label(ERROR_NONE) || report->ran);
    struct json json =
        begin_line(&line, label >= status_label(ERROR_SYSTEM) ? "error" : "info", was_carried_out ? event : "refused");
    json_string(&json, "id", request->command.id);
    json_string(&json, "caller", request->account ? request->account->name : NULL);
    if (request->command.caller.uid >= 0)
        json_integer(&json, "uid", request->command.caller.uid);
    origin_write(&json, &request->command.caller.origin);
    json_string(&json, "role", request->role[0] ? request->role : NULL);
    json_string(&json, "session", request->entry.session ? session_of(request)->id : NULL);
    json_integer(&json, "http_status", label);
    if (report && report->ran) {
        json_string(&json, "status", status_name(report->status));
        json_bool(&json, "warm", report->warm);
    }
    json_thousandths(&json, "ms", (uint64_t)(clock_now() - request->entry.arrived) / 1000);
    if (err->code != ERROR_NONE)
        result_write_error(&json, err);
    end_line(&json, &line);
}
