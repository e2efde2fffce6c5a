#include "runtime/result/wording.h"

#include <sys/param.h>

enum { DESTINATIONS_LISTED_MAX = 10 };

void verdict_for_terminal(struct buffer *out, const struct result *result)
{
    const uint64_t *limits = result->limits.value;
    if (result->status == STATUS_EXITED)
        return;
    buffer_add(out, status_name(result->status));
    if (result->status == STATUS_SIGNALED)
        buffer_format(out, ": the job was ended by %s", SIGNAL_NAME(result->signal));
    else if (result->status == STATUS_TIMEOUT && result_used_its_cpu_time(result))
        buffer_format(out, ": the job used up its %s of CPU time; see --cpu-time",
                      LIMIT_TEXT(LIMIT_CPU_TIME, limits[LIMIT_CPU_TIME]));
    else if (result->status == STATUS_TIMEOUT)
        buffer_format(out, ": the job ran past its %s; see --timeout",
                      LIMIT_TEXT(LIMIT_TIMEOUT, limits[LIMIT_TIMEOUT]));
    else if (result->status == STATUS_OUT_OF_MEMORY)
        buffer_format(out, ": the job needed more than its %s of memory; see --memory",
                      LIMIT_TEXT(LIMIT_MEMORY, limits[LIMIT_MEMORY]));
    else if (result->status != STATUS_CANCELLED)
        buffer_format(out, ": %s", result->error.message);
}

static void write_verdict(struct json *json, const struct result *result)
{
    AUTO_BUFFER struct buffer note = {0};
    const uint64_t *limits = result->limits.value;
    const char *message = result->error.message;
    if (result->status == STATUS_SIGNALED)
        buffer_format(&note, "Failed: it was ended by the signal %s.", SIGNAL_NAME(result->signal));
    else if (result->status == STATUS_TIMEOUT && result_used_its_cpu_time(result))
        buffer_format(&note, "Failed: timeout. It used up its %s of CPU time. Do less in one call.",
                      LIMIT_TEXT(LIMIT_CPU_TIME, limits[LIMIT_CPU_TIME]));
    else if (result->status == STATUS_TIMEOUT)
        buffer_format(&note, "Failed: timeout. It was stopped after %s. Do less in one call, or look for a hang.",
                      LIMIT_TEXT(LIMIT_TIMEOUT, limits[LIMIT_TIMEOUT]));
    else if (result->status == STATUS_OUT_OF_MEMORY)
        buffer_format(&note, "Failed: out of memory. The limit is %s, and files%s count too. Work in smaller pieces.",
                      LIMIT_TEXT(LIMIT_MEMORY, limits[LIMIT_MEMORY]),
                      result->in_session ? " in memory, as in /tmp," : "");
    else
        buffer_format(&note, "Failed: %s.%s%s", status_name(result->status), *message ? " " : "", message);
    json_string(json, NULL, note.data);
}

static void write_denials(struct json *json, const struct connection_log_list *denied)
{
    AUTO_BUFFER struct buffer note = {0};
    buffer_add(&note, "The network policy denied: ");
    for (size_t i = 0; i < MIN(denied->count, DESTINATIONS_LISTED_MAX); i++) {
        buffer_format(&note, "%s%s", i ? ", " : "", denied->entries[i].host);
        if (denied->entries[i].port)
            buffer_format(&note, ":%u", denied->entries[i].port);
    }
    buffer_add(&note, ". Trying again will not help.");
    json_string(json, NULL, note.data);
}

void result_write_notes(struct json *json, const struct result *result)
{
    json_list(json, "notes");
    if (result->status != STATUS_EXITED)
        write_verdict(json, result);
    if (result->state_lost)
        json_string(json, NULL, NOTE_OF_LOST_STATE);
    if (result->streams[0].masked || result->streams[1].masked)
        json_string(json, NULL, "A secret's value is shown as asterisks in the output.");
    if (result->network && result->network->denied.count)
        write_denials(json, &result->network->denied);
    json_list_end(json);
}
