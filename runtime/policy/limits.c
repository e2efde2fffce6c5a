#include "runtime/policy/limits.h"

#include <ctype.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/wire/layout.h"

#define KI UINT64_C(1024)
#define MI (KI << 10)
#define GI (MI << 10)
#define TI (GI << 10)

/* Units are listed largest first. The first spelling is the one that is printed. */
struct unit {
    uint64_t factor;
    const char *spellings[5];
};

static const struct unit size_units[] = {
    {TI, {"Ti", "t", "tb", "tib"}},
    {GI, {"Gi", "g", "gb", "gib"}},
    {MI, {"Mi", "m", "mb", "mib"}},
    {KI, {"Ki", "k", "kb", "kib"}},
    {1, {"", "b"}},
    {0},
};
static const struct unit time_units[] = {
    {86400000, {"d"}}, {3600000, {"h"}}, {60000, {"m", "min"}}, {1000, {"s", "", "sec"}}, {1, {"ms"}}, {0},
};
static const struct unit cpu_units[] = {{1000, {""}}, {1, {"m"}}, {0}};
static const struct unit count_units[] = {{1, {""}}, {0}};

static const struct {
    const char *name, *result_name, *forms;
    const struct unit *units;
    uint64_t min, max;
} kinds[LIMIT_COUNT] = {
    [LIMIT_TIMEOUT] = {"timeout", "timeout_ms", "seconds, or a time such as 500ms, 10s, 1m30s, 1h or 7d", time_units, 1,
                       UINT64_C(3600000) * 1000000},
    [LIMIT_MEMORY] = {"memory", "memory_bytes", "bytes, or a size such as 256Mi or 1.5g", size_units, MI, 1024 * TI},
    /* The kernel's smallest quota is a hundredth of its period. */
    [LIMIT_CPUS] = {"cpus", "cpus", "a number of CPUs such as 0.5, 2 or 500m", cpu_units, 10, 1000000000},
    [LIMIT_PIDS] = {"pids", "pids", "a whole number such as 64", count_units, 1, 1000000000},
    [LIMIT_DISK] = {"disk", "disk_bytes", "bytes, or a size such as 64Mi or 1.5g", size_units, 4 * KI, 1024 * TI},
    [LIMIT_OUTPUT] = {"output", "output_bytes", "bytes, or a size such as 64Ki or 1Mi", size_units, 1, 1024 * TI},
    [LIMIT_CPU_TIME] = {"cpu_time", "cpu_time_ms", "seconds, or a time such as 500ms, 10s or 2m", time_units, 1,
                        UINT64_C(3600000) * 1000000},
};

const char *limit_name(enum limit_key key)
{
    return kinds[key].name;
}

bool limit_is_for_each_job(enum limit_key key)
{
    return key == LIMIT_TIMEOUT || key == LIMIT_OUTPUT || key == LIMIT_CPU_TIME;
}

uint64_t limit_at_most(uint64_t value, uint64_t max)
{
    return max ? MIN(value, max) : value;
}

static uint64_t factor_of(const struct unit *units, const char *suffix)
{
    for (; units->factor; units++)
        for (const char *const *spelling = units->spellings; *spelling; spelling++)
            if (strcasecmp(*spelling, suffix) == 0)
                return units->factor;
    return 0;
}

/* Reads a number and its unit off `*text`. Returns the unit's factor, or 0 if either is malformed. */
static uint64_t take_term(const char **text, const struct unit *units, long double *number)
{
    char *end, suffix[8];
    *number = strtold(*text, &end);
    /* strtold would also take hexadecimal, "inf" and "nan". */
    if (end == *text || strspn(*text, " 0123456789.eE+-") < (size_t)(end - *text))
        return 0;
    end += strspn(end, " ");
    size_t length = strcspn(end, " 0123456789");
    if (length >= sizeof(suffix))
        return 0;
    snprintf(suffix, sizeof(suffix), "%.*s", (int)length, end);
    *text = end + length;
    return factor_of(units, suffix);
}

/* A time may be a sum with its largest unit first, such as 1m30s. Returns the last unit's factor, or 0. */
static uint64_t read_sum(const char *text, const struct unit *units, long double *sum)
{
    long double number;
    uint64_t factor = take_term(&text, units, &number);
    *sum = number * factor;
    while (*text && factor) {
        uint64_t larger = factor;
        bool follows_unit = isalpha((unsigned char)text[-1]);
        factor = take_term(&text, units, &number);
        if (units != time_units || !follows_unit || !isalpha((unsigned char)text[-1]) || factor >= larger || number < 0)
            return 0;
        *sum += number * factor;
    }
    return factor;
}

int limit_read(const struct field *field, enum limit_key key, uint64_t *value, struct error *err)
{
    const char *text = NULL;
    if (field_number_text(field, &text, err) < 0)
        return -1;
    if (!text)
        return 0;

    long double sum;
    uint64_t factor = read_sum(text, kinds[key].units, &sum);
    if (factor == 0)
        return field_fail(field, err, "cannot read \"%.40s\"; write %s", text, kinds[key].forms);

    long double scaled = sum + 0.001L;
    if (scaled < kinds[key].min)
        return field_fail(field, err, "%.40s is below the least possible, %s; write %s", text,
                          LIMIT_TEXT(key, kinds[key].min), kinds[key].forms);
    if (scaled >= kinds[key].max + 1)
        return field_fail(field, err, "%.40s is above the most possible, %s", text, LIMIT_TEXT(key, kinds[key].max));
    if (factor == 1 && scaled - (uint64_t)scaled > 0.002L)
        return field_fail(field, err, "%.40s is not a whole number; write %s", text, kinds[key].forms);
    *value = (uint64_t)scaled;
    return 0;
}

int limits_read(const struct field *field, struct limits *limits, struct error *err)
{
    const char *names[LIMIT_COUNT + 1] = {0};
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        names[key] = kinds[key].name;
    if (field_map(field, names, err) < 0)
        return -1;
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        if (limit_read(MEMBER(field, names[key]), key, &limits->value[key], err) < 0)
            return -1;
    return 0;
}

const char *limit_format(char out[32], enum limit_key key, uint64_t value)
{
    const struct unit *unit = kinds[key].units;
    while (unit->factor > 1 && (value == 0 || value % unit->factor != 0))
        unit++;
    snprintf(out, 32, "%" PRIu64 "%s", value / unit->factor, unit->spellings[0]);
    return out;
}

void limits_write(struct json *json, const char *key, const struct limits *limits)
{
    json_object(json, key);
    for (enum limit_key each = 0; each < LIMIT_COUNT; each++) {
        if (each == LIMIT_CPUS)
            json_thousandths(json, kinds[each].result_name, limits->value[each]);
        else if (each != LIMIT_CPU_TIME || limits->value[each])
            json_integer(json, kinds[each].result_name, (int64_t)limits->value[each]);
    }
    json_object_end(json);
}

unsigned whole_cpus(uint64_t millicpus)
{
    cpu_set_t allowed[SANDBOX_CPUS_MAX / CPU_SETSIZE];
    int count = sched_getaffinity(0, sizeof(allowed), allowed) < 0 ? 1 : CPU_COUNT_S(sizeof(allowed), allowed);
    return (unsigned)MIN((millicpus + 999) / 1000, (uint64_t)count);
}
