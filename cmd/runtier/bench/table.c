/* Prints the results as a table for the terminal. */
#include <string.h>
#include <sys/param.h>

#include "cmd/runtier/bench/present.h"
#include "runtime/base/text.h"

const char *const topic_titles[TOPIC_COUNT] = {
    [TOPIC_COLD] = "Cold start",
    [TOPIC_PHASES] = "Cold start by phase",
    [TOPIC_MEMORY] = "Memory",
    [TOPIC_WARM] = "A small Python job",
    [TOPIC_THROUGHPUT] = "Sustained load, with the pool drained",
    [TOPIC_BATCH] = "Batches",
    [TOPIC_SESSIONS] = "Sessions",
    [TOPIC_WORK] = "Workloads",
};

const char *figure_text(char out[32], double value)
{
    int decimals = 0;
    if (value < 0.9995)
        decimals = 3;
    else if (value < 9.995)
        decimals = 2;
    else if (value < 99.95)
        decimals = 1;
    snprintf(out, 32, "%.*f", decimals, value);
    return out;
}

const char *interval_text(struct arena *arena, const struct estimate *estimate)
{
    return estimate->has_interval ? arena_format(arena, "%s-%s", FIGURE(estimate->low), FIGURE(estimate->high))
                                  : "none";
}

static void print_row(FILE *out, const struct row *row, int width)
{
    CLEANUP(arena_free) struct arena arena = {0};
    fprintf(out, "  %s, in %s: %s\n", PRINTABLE(row->name), unit_names[row->unit], PRINTABLE(row->title));
    for (const struct series *series = row->series; series < row->series + row->series_count; series++) {
        struct summary summary = summarise(row, series);
        fprintf(out, "    %-*s %7s %13s %7s %7s", width, PRINTABLE(series->contender), FIGURE(summary.value.median),
                interval_text(&arena, &summary.value), FIGURE(summary.p95), FIGURE(summary.p99));
        if (summary.has_ratio)
            fprintf(out, " %7sx %13s  of %s", FIGURE(summary.ratio.median), interval_text(&arena, &summary.ratio),
                    PRINTABLE(summary.baseline));
        fputs(summary.is_noisy ? "  ~\n" : "\n", out);
    }
}

void table_print(FILE *out, const struct results *results)
{
    CLEANUP(arena_free) struct arena arena = {0};
    int width = 0;
    for (size_t i = 0; i < results->fact_count; i++)
        fprintf(out, "%-12s %s\n", PRINTABLE(results->facts[i].name), PRINTABLE(results->facts[i].value));
    for (size_t i = 0; i < results->contender_count; i++) {
        const struct contender *contender = &results->contenders[i];
        width = MAX(width, (int)strnlen(contender->name, 70));
        if (contender->version)
            fprintf(out, "%-12s %s\n", PRINTABLE(contender->name), PRINTABLE(contender->version));
    }
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
        for (size_t i = 0, printed = 0; i < results->row_count; i++) {
            if (results->rows[i]->topic != topic || !results->rows[i]->series_count)
                continue;
            if (!printed++)
                fprintf(out, "\n%s\n    %*s %7s %13s %7s %7s %8s %13s\n", topic_titles[topic], width, "", "median",
                        "95% interval", "p95", "p99", "ratio", "95% interval");
            print_row(out, results->rows[i], width);
        }
    }
    for (const struct skip *skip = results->skips; skip < results->skips + results->skip_count; skip++)
        fprintf(out, "%s  %s%s: %s\n", skip == results->skips ? "\nSkipped\n" : "", skip->failed ? "FAILED " : "",
                PRINTABLE(skip->what), PRINTABLE(skip->reason));
    const char *noise = results_noise(&arena, results);
    fputs("\n~ marks an unsteady figure: its interval is too wide to act on.\n", out);
    if (noise)
        fprintf(out, "The machine was too noisy to tell small differences: %s.\n", noise);
}
