#include "cmd/runtier/bench/results.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum { BUSY_PERCENT_MAX = 25 };

const char *const topic_names[] = {"cold", "phases", "memory", "warm", "throughput", "batch", "sessions", "work", NULL};
const char *const unit_names[] = {"ms", "MiB", "jobs/s", NULL};
const char *const kind_names[] = {"unsandboxed", "class", "bare", "peer", NULL};

void results_add_fact(struct results *results, const char *name, const char *value)
{
    struct arena *arena = &results->arena;
    *ARENA_PUSH(arena, results->facts, results->fact_count) =
        (struct fact){arena_string(arena, name), arena_string(arena, value)};
}

void results_skip(struct results *results, const char *what, const char *reason, bool failed)
{
    struct arena *arena = &results->arena;
    *ARENA_PUSH(arena, results->skips, results->skip_count) =
        (struct skip){.what = arena_string(arena, what), .reason = arena_string(arena, reason), .failed = failed};
}

const struct row *results_find_row(const struct results *results, const char *name)
{
    for (size_t i = 0; i < results->row_count; i++)
        if (strcmp(results->rows[i]->name, name) == 0)
            return results->rows[i];
    return NULL;
}

const struct series *row_find_series(const struct row *row, const char *contender)
{
    for (size_t i = 0; row && contender && i < row->series_count; i++)
        if (strcmp(row->series[i].contender, contender) == 0)
            return &row->series[i];
    return NULL;
}

const struct contender *results_find_contender(const struct results *results, const char *name)
{
    for (size_t i = 0; i < results->contender_count; i++)
        if (strcmp(results->contenders[i].name, name) == 0)
            return &results->contenders[i];
    return NULL;
}

struct row *results_row(struct results *results, const struct row *description)
{
    struct arena *arena = &results->arena;
    struct row *row = (struct row *)results_find_row(results, description->name);
    if (row)
        return row;
    const struct row *baseline = description->baseline ? results_find_row(results, description->baseline->name) : NULL;
    row = *ARENA_PUSH(arena, results->rows, results->row_count) = arena_alloc(arena, 1, sizeof(*row));
    *row = (struct row){.name = arena_string(arena, description->name),
                        .title = arena_string(arena, description->title),
                        .topic = description->topic,
                        .unit = description->unit,
                        .baseline = baseline};
    return row;
}

struct series *row_series(struct results *results, struct row *row, const char *contender, const char *baseline)
{
    struct arena *arena = &results->arena;
    struct series *series = (struct series *)row_find_series(row, contender);
    if (series)
        return series;
    series = ARENA_PUSH(arena, row->series, row->series_count);
    bool has_baseline = baseline && strcmp(baseline, contender) != 0;
    *series = (struct series){arena_string(arena, contender), has_baseline ? arena_string(arena, baseline) : NULL};
    return series;
}

void row_drop_series(struct row *row, const char *contender)
{
    struct series *series = (struct series *)row_find_series(row, contender);
    if (series)
        memmove(series, series + 1, (size_t)(row->series + --row->series_count - series) * sizeof(*series));
}

/* A sample is rounded as in results.json, so that it reads back the same. It is never 0, so it can be a divisor. */
void samples_add(struct results *results, struct samples *samples, double value)
{
    uint64_t thousandths = ((uint64_t)(value * 2000) + 1) / 2;
    *ARENA_PUSH(&results->arena, samples->values, samples->count) = (double)MAX(thousandths, 1) / 1000;
}

void results_free(struct results *results)
{
    arena_free(&results->arena);
}

struct summary summarise(const struct row *row, const struct series *series)
{
    const struct samples *own = &series->samples;
    const struct series *baseline =
        row->baseline ? row_find_series(row->baseline, series->contender) : row_find_series(row, series->baseline);
    struct summary summary = {.value = estimate_median(own->values, own->count),
                              .p95 = percentile(own->values, own->count, 95),
                              .p99 = percentile(own->values, own->count, 99),
                              .baseline = row->baseline ? row->baseline->name : series->baseline,
                              .has_ratio = baseline != NULL};
    if (baseline)
        summary.ratio = estimate_ratio(own->values, baseline->samples.values, MIN(own->count, baseline->samples.count));
    summary.is_noisy = estimate_is_noisy(baseline ? &summary.ratio : &summary.value);
    return summary;
}

const char *results_noise(struct arena *arena, const struct results *results)
{
    size_t noisy = 0, all = 0;
    for (size_t i = 0; i < results->row_count; i++)
        for (size_t j = 0; j < results->rows[i]->series_count; j++, all++)
            noisy += summarise(results->rows[i], &results->rows[i]->series[j]).is_noisy;
    if (results->busy_percent > BUSY_PERCENT_MAX)
        return arena_format(arena, "other work took %" PRIu64 "%% of the CPUs, and %zu of %zu figures are unsteady",
                            results->busy_percent, noisy, all);
    return 2 * noisy > all ? arena_format(arena, "%zu of %zu figures are unsteady", noisy, all) : NULL;
}

uint64_t results_overhead_mib(const struct results *results, const char *class)
{
    const struct series *idle = row_find_series(results_find_row(results, "memory"), class);
    return idle ? (uint64_t)percentile(idle->samples.values, idle->samples.count, 95) + 1 : 0;
}
