#include "cmd/runtier/audit_filter.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "runtime/base/clock.h"
#include "runtime/policy/placement.h"
#include "runtime/result/result.h"

#define DAY_MS INT64_C(86400000)

/* Reads what follows the date. Returns false if any of it is left over. */
static bool read_time_of_day(const char *text, int64_t *ms)
{
    struct tm parts = {0};
    text = *text && strchr("Tt ", *text) ? strptime(text + 1, "%H:%M", &parts) : NULL;
    if (text && *text == ':')
        text = strptime(text, ":%S", &parts);
    if (!text)
        return false;
    int64_t fraction = 0;
    if (*text == '.')
        for (int64_t scale = 100; isdigit((unsigned char)*++text); scale /= 10)
            fraction += (*text - '0') * scale;
    if (*text)
        text = strptime(text, "%z", &parts);
    *ms = (((int64_t)parts.tm_hour * 60 + parts.tm_min) * 60 + parts.tm_sec - parts.tm_gmtoff) * 1000 + fraction;
    return text && !*text;
}

/* A date alone stands for its whole day, so for `--until` it means that day's end. */
static bool read_date(const char *text, bool is_end, int64_t *ms)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    int day = parts.tm_mday;
    int64_t within_day = is_end ? DAY_MS - 1 : 0;
    if (!rest || parts.tm_year < 70 || (*rest && !read_time_of_day(rest, &within_day)))
        return false;
    *ms = (int64_t)timegm(&parts) * 1000 + within_day;
    return parts.tm_mday == day;
}

static int read_time(struct invocation *invocation, enum option option, char out[40], struct error *err)
{
    const struct document flags = {.code = ERROR_INVALID_REQUEST, .arena = &invocation->arena};
    const char *text = option_value(invocation, option);
    struct field flag = field_of_text(&flags, option_flag(option), text);
    uint64_t ago_ms = 0;
    int64_t ms;
    if (!text)
        return 0;
    if (!read_date(text, option == OPTION_UNTIL, &ms)) {
        if (!isalpha((unsigned char)text[strlen(text) - 1]) || limit_read(&flag, LIMIT_TIMEOUT, &ago_ms, err) < 0)
            return field_fail(&flag, err,
                              "cannot read \"%.40s\"; write a date such as 2026-03-31, a time such as "
                              "2026-03-31T14:00Z, or an age such as 2h or 7d",
                              text);
        ms = clock_epoch_ms() - (int64_t)ago_ms;
    }
    clock_format(out, MAX(ms, 0));
    return 0;
}

static int read_statuses(struct audit_filter *filter, struct invocation *invocation, struct error *err)
{
    struct arena *arena = &invocation->arena;
    struct names known = {0};
    if (!option_value(invocation, OPTION_STATUS))
        return 0;
    for (enum status status = 0; status <= STATUS_EXEC_FAILED; status++)
        names_add(arena, &known, status_name(status));
    for (const char *const *name = KEYS(ROW_STATUSES); *name; name++)
        names_add(arena, &known, *name);
    return option_choose(invocation, OPTION_STATUS, &known, arena, &filter->statuses, err);
}

static int add_destination(struct audit_filter *filter, struct arena *arena, const char *text, struct error *err)
{
    char *host = arena_string(arena, text), *colon = strrchr(host, ':'), *bracket = strchr(host, ']');
    const char *port = "";
    /* Several colons and no brackets are an IPv6 address without a port. */
    if (colon && (host[0] == '[' && bracket ? colon > bracket : colon == strchr(host, ':'))) {
        *colon = '\0';
        port = colon + 1;
    }
    if (host[0] == '[' && bracket) {
        *bracket = '\0';
        host++;
    }
    if (!*host || strchr(host, '/') || port[strspn(port, "0123456789")])
        return fail(err, ERROR_INVALID_REQUEST,
                    "--destination: cannot read \"%.100s\"; write HOST or HOST:PORT, such as '*.example.com:443'",
                    text);
    names_add(arena, &filter->hosts, host);
    names_add(arena, &filter->ports, port);
    return 0;
}

int audit_filter_read(struct audit_filter *filter, struct invocation *invocation, struct error *err)
{
    const struct names *values = invocation->values;
    *filter = (struct audit_filter){
        .callers = values[OPTION_CALLER], .roles = values[OPTION_LISTED_ROLE], .labels = values[OPTION_LISTED_LABEL]};
    for (enum option option = OPTION_CALLER; option <= OPTION_LISTED_LABEL; option++)
        filter->is_set |= values[option].count > 0;
    for (size_t i = 0; i < values[OPTION_DESTINATION].count; i++)
        if (add_destination(filter, &invocation->arena, values[OPTION_DESTINATION].items[i], err) < 0)
            return -1;
    if (read_time(invocation, OPTION_SINCE, filter->since, err) < 0 ||
        read_time(invocation, OPTION_UNTIL, filter->until, err) < 0)
        return -1;
    return read_statuses(filter, invocation, err);
}

static bool matches(const struct names *patterns, struct arena *arena, struct span value)
{
    return !patterns->count || (value.length && matches_a_pattern(patterns, span_text(arena, value)));
}

/* A run counts if any part of it lies between the two times. */
static bool is_in_time(const struct audit_filter *filter, struct arena *arena, const struct span *fields)
{
    struct span end = fields[ROW_END].length ? fields[ROW_END] : fields[ROW_TIME];
    return (!filter->since[0] || strcmp(span_text(arena, end), filter->since) >= 0) &&
           (!filter->until[0] || strcmp(span_text(arena, fields[ROW_TIME]), filter->until) <= 0);
}

static bool lists_destination(const struct audit_filter *filter, struct arena *arena, struct span list)
{
    for (struct span entry; members_next(&list, NULL, &entry);) {
        const char *host = span_text(arena, members_find(entry, "host"));
        struct span port = members_find(entry, "port");
        /* A name that was refused when it was looked up has no port. */
        for (size_t i = 0; i < filter->hosts.count; i++)
            if (fnmatch(filter->hosts.items[i], host, FNM_CASEFOLD) == 0 &&
                (!filter->ports.items[i][0] || span_is(port, filter->ports.items[i]) || span_is(port, "null")))
                return true;
    }
    return false;
}

static bool has_destination(const struct audit_filter *filter, struct arena *arena, const struct span *fields)
{
    return !filter->hosts.count || lists_destination(filter, arena, members_find(fields[ROW_NETWORK], "allowed")) ||
           lists_destination(filter, arena, members_find(fields[ROW_NETWORK], "denied")) ||
           lists_destination(filter, arena, fields[ROW_ROUTES]);
}

static bool has_labels(const struct audit_filter *filter, struct arena *arena, struct span labels)
{
    for (size_t i = 0; i < filter->labels.count; i++) {
        const char *wanted = filter->labels.items[i];
        size_t length = strcspn(wanted, "=");
        struct span value = members_find(labels, arena_copy(arena, wanted, length));
        if (!value.length || (wanted[length] && strcmp(span_text(arena, value), wanted + length + 1) != 0))
            return false;
    }
    return true;
}

static bool has_caller(const struct audit_filter *filter, struct arena *arena, struct span caller)
{
    return !filter->callers.count || matches(&filter->callers, arena, members_find(caller, "name")) ||
           matches(&filter->callers, arena, members_find(caller, "sudo_user"));
}

bool audit_filter_passes(const struct audit_filter *filter, struct arena *arena, const struct audit_row *row)
{
    const struct span *fields = row->fields;
    return is_in_time(filter, arena, fields) && matches(&filter->roles, arena, fields[ROW_ROLE]) &&
           matches(&filter->statuses, arena, fields[ROW_STATUS]) && has_caller(filter, arena, fields[ROW_CALLER]) &&
           has_labels(filter, arena, fields[ROW_LABELS]) && has_destination(filter, arena, fields);
}
