/* Writes report.html, a single file with no script and no external resources. */
#include <inttypes.h>
#include <string.h>

#include "cmd/runtier/bench/present.h"

static const char HEAD[] =
    "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>runtier bench</title>\n<style>\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:#1a1a1a;background:#fff;max-width:884px;margin:2em auto;"
    "padding:0 1em;overflow-wrap:anywhere}\n"
    "h2{margin:2em 0 .3em}a{color:#0060a0}nav a{margin-right:1em;display:inline-block}\n"
    ".wide{overflow-x:auto;margin:.8em 0}svg{display:block;border:1px solid #ddd;border-radius:6px}\n"
    "table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums;overflow-wrap:normal}\n"
    "th,td{padding:.2em .7em;border-bottom:1px solid #e4e4e4;text-align:left;vertical-align:top}\n"
    ".figures td{text-align:right;white-space:nowrap}summary{cursor:pointer}\n"
    ".warning{background:#fff4d6;border-left:4px solid #e69f00;padding:.6em 1em}\n"
    "pre{background:#f4f4f4;padding:.8em;overflow-x:auto}\n</style>\n<main>\n<h1>runtier bench</h1>\n";

static const char *const explanations[TOPIC_COUNT] = {
    [TOPIC_COLD] = "A class has seccomp, limits and the audit log on, and its caller does not wait for the teardown. "
                   "Its bare runtime runs its own stock spec, with none of those.",
    [TOPIC_PHASES] = "Where the time of a cold start goes, without runtier's own start and the audit log.",
    [TOPIC_MEMORY] = "What the cgroup of an empty sandbox holds. This is the class's overhead.",
    [TOPIC_WARM] = "A warm job finds its pool full and the host at rest. Once jobs come faster than the pool refills, "
                   "the figures for sustained load apply instead.",
    [TOPIC_THROUGHPUT] = "Each client sends the small Python job again as soon as it has its answer.",
    [TOPIC_BATCH] = "One job runs at a time for each CPU. A batch's time includes the start of its sandboxes.",
    [TOPIC_SESSIONS] = "A session's files lie on the disk of the state directory. Each ratio is to another row.",
    [TOPIC_WORK] = "Each workload checks its own answer. The start of its sandbox is not counted.",
};

static void add_element(struct buffer *out, const char *tag, const char *text)
{
    buffer_format(out, "<%s>", tag);
    markup_add_text(out, text);
    buffer_format(out, "</%s>", tag);
}

static size_t colour_of(const struct results *results, const char *name)
{
    const struct contender *contender = results_find_contender(results, name);
    return contender && contender->kind == KIND_CLASS ? (size_t)(contender - results->contenders) : 0;
}

static struct mark *add_mark(struct plot *plot, const struct results *results, const struct row *row,
                             const struct series *series)
{
    struct arena *arena = &plot->arena;
    struct summary summary = summarise(row, series);
    const char *ratio = "";
    if (summary.has_ratio && strcmp(summary.baseline, NO_SANDBOX) == 0)
        ratio = arena_format(arena, ", %s\u00d7", FIGURE(summary.ratio.median));
    else if (summary.has_ratio)
        ratio = arena_format(arena, ", %s\u00d7 %s", FIGURE(summary.ratio.median), summary.baseline);
    struct mark *mark = ARENA_PUSH(arena, plot->marks, plot->count);
    *mark = (struct mark){.label = series->contender,
                          .note = arena_format(arena, "%s %s%s%s", FIGURE(summary.value.median), unit_names[row->unit],
                                               ratio, summary.is_noisy ? " ~" : ""),
                          .estimate = plot->reference > 0 ? summary.ratio : summary.value,
                          .colour = colour_of(results, series->contender)};
    return mark;
}

/* Returns the throughput row with the most clients, in this unit. */
static const struct row *heaviest_load(const struct results *results, enum unit unit)
{
    const struct row *found = NULL;
    for (size_t i = 0; i < results->row_count; i++)
        if (results->rows[i]->topic == TOPIC_THROUGHPUT && results->rows[i]->unit == unit)
            found = results->rows[i];
    return found;
}

static void add_headline_block(struct plot *plot, const struct results *results, const char *name)
{
    static const char *const mode_rows[][2] = {
        {"python-cold", "cold"}, {"python-warm", "warm"}, {"python-session", "in a session"}};
    const struct row *latency = heaviest_load(results, UNIT_MS), *rate = heaviest_load(results, UNIT_RATE);
    const struct series *loaded = row_find_series(latency, name), *rates = row_find_series(rate, name);
    bool is_unsandboxed = strcmp(name, NO_SANDBOX) == 0;
    size_t first = plot->count;
    for (size_t i = 0; i < COUNT_OF(mode_rows); i++) {
        const struct row *row = results_find_row(results, mode_rows[i][0]);
        const struct series *series = row_find_series(row, name);
        if (series && (!is_unsandboxed || i == 1))
            add_mark(plot, results, row, series)->label = is_unsandboxed ? "a new process" : mode_rows[i][1];
    }
    if (loaded && rates) {
        struct mark *mark = add_mark(plot, results, latency, loaded);
        const char *clients = strrchr(latency->name, '-');
        mark->label =
            arena_format(&plot->arena, "%s%s clients", is_unsandboxed ? "" : "drained, ", clients ? clients + 1 : "");
        mark->note = arena_format(&plot->arena, "%s ms, p99 %s ms, %s jobs/s", FIGURE(mark->estimate.median),
                                  FIGURE(summarise(latency, loaded).p99), FIGURE(summarise(rate, rates).value.median));
    }
    if (plot->count > first)
        plot->marks[first].heading = name;
}

void headline_write(struct buffer *out, const struct results *results)
{
    struct plot plot = {.title = "A small Python job, from request to result", .unit = "ms; median and 95% interval"};
    for (size_t i = 0; i < results->contender_count; i++)
        add_headline_block(&plot, results, results->contenders[i].name);
    plot_write(out, &plot);
    arena_free(&plot.arena);
}

static void write_plot(struct buffer *out, const struct results *results, enum topic topic, enum unit unit)
{
    bool as_ratios = topic == TOPIC_WORK;
    struct plot plot = {.title = topic_titles[topic], .reference = as_ratios};
    plot.unit = as_ratios ? "times the baseline" : unit_names[unit];
    for (size_t i = 0; i < results->row_count; i++) {
        const struct row *row = results->rows[i];
        size_t first = plot.count;
        for (size_t j = 0; row->topic == topic && row->unit == unit && j < row->series_count; j++)
            if (!as_ratios || row_find_series(row, row->series[j].baseline))
                add_mark(&plot, results, row, &row->series[j]);
        if (plot.count > first)
            plot.marks[first].heading = row->title;
    }
    plot_write(out, &plot);
    arena_free(&plot.arena);
}

void batch_plot_write(struct buffer *out, const struct results *results)
{
    write_plot(out, results, TOPIC_BATCH, UNIT_RATE);
}

static void add_plot(struct buffer *out, const struct results *results, enum topic topic, enum unit unit)
{
    AUTO_BUFFER struct buffer plot = {0};
    write_plot(&plot, results, topic, unit);
    if (plot.length)
        buffer_format(out, "<div class=\"wide\">%s</div>\n", plot.data);
}

static void add_figures(struct buffer *out, const struct row *row, const struct series *series)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct summary summary = summarise(row, series);
    buffer_add(out, "<tr>");
    add_element(out, "th", row->name);
    add_element(out, "th", series->contender);
    buffer_format(out, "<td>%s %s%s</td><td>%s</td><td>%s</td><td>%s</td>", FIGURE(summary.value.median),
                  unit_names[row->unit], summary.is_noisy ? " ~" : "", interval_text(&arena, &summary.value),
                  FIGURE(summary.p95), FIGURE(summary.p99));
    add_element(out, "td", summary.has_ratio ? FIGURE(summary.ratio.median) : "");
    add_element(out, "td", summary.has_ratio ? interval_text(&arena, &summary.ratio) : "");
    add_element(out, "td", summary.has_ratio ? summary.baseline : "");
    buffer_format(out, "<td>%zu</td></tr>\n", series->samples.count);
}

static bool has_topic(const struct results *results, enum topic topic)
{
    for (size_t i = 0; i < results->row_count; i++)
        if (results->rows[i]->topic == topic && results->rows[i]->series_count)
            return true;
    return false;
}

static void add_overheads(struct buffer *out, const struct results *results)
{
    buffer_add(out, "<p><code>runtier bench overhead results.json</code> prints your policy with these:</p>\n<pre>");
    for (size_t i = 0; i < results->contender_count; i++) {
        uint64_t overhead = results_overhead_mib(results, results->contenders[i].name);
        if (!overhead)
            continue;
        markup_add_text(out, results->contenders[i].name);
        buffer_format(out, ": {overhead: {memory: %" PRIu64 "Mi}}\n", overhead);
    }
    buffer_add(out, "</pre>\n");
}

static void add_topic(struct buffer *out, const struct results *results, enum topic topic)
{
    buffer_format(out, "<section id=\"%s\">\n<h2>%s</h2>\n", topic_names[topic], topic_titles[topic]);
    add_element(out, "p", explanations[topic]);
    for (enum unit unit = UNIT_COUNT; unit-- > 0;)
        add_plot(out, results, topic, unit);
    buffer_add(out, "<details><summary>All figures</summary><div class=\"wide\"><table class=\"figures\">\n<tr>");
    static const char *const columns[] = {"Row", "On",    "Median",       "95% interval", "p95",
                                          "p99", "Ratio", "95% interval", "Baseline",     "Samples"};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        add_element(out, "th", columns[i]);
    buffer_add(out, "</tr>\n");
    for (size_t i = 0; i < results->row_count; i++)
        for (size_t j = 0; results->rows[i]->topic == topic && j < results->rows[i]->series_count; j++)
            add_figures(out, results->rows[i], &results->rows[i]->series[j]);
    buffer_add(out, "</table></div></details>\n");
    if (topic == TOPIC_MEMORY)
        add_overheads(out, results);
    buffer_add(out, "</section>\n");
}

static void add_pair(struct buffer *out, const char *name, const char *prefix, const char *value)
{
    buffer_add(out, "<tr>");
    add_element(out, "th", name);
    buffer_format(out, "<td>%s", prefix);
    markup_add_text(out, value);
    buffer_add(out, "</td></tr>\n");
}

static void add_skips_and_host(struct buffer *out, const struct results *results)
{
    buffer_add(out, "<section id=\"skipped\">\n<h2>Skipped</h2>\n<div class=\"wide\"><table>\n");
    for (const struct skip *skip = results->skips; skip < results->skips + results->skip_count; skip++)
        add_pair(out, skip->what, skip->failed ? "<strong>Failed:</strong> " : "", skip->reason);
    buffer_format(out, "</table></div>%s</section>\n", results->skip_count ? "" : "<p>Nothing.</p>");
    buffer_add(out, "<section id=\"host\">\n<h2>Host and versions</h2>\n<div class=\"wide\"><table>\n");
    for (size_t i = 0; i < results->fact_count; i++)
        add_pair(out, results->facts[i].name, "", results->facts[i].value);
    for (size_t i = 0; i < results->contender_count; i++)
        if (results->contenders[i].version)
            add_pair(out, results->contenders[i].name, "", results->contenders[i].version);
    buffer_add(out, "</table></div></section>\n");
}

void page_write(struct buffer *out, const struct results *results)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const char *noise = results_noise(&arena, results);
    bool has_failure = false;
    for (size_t i = 0; i < results->skip_count; i++)
        has_failure |= results->skips[i].failed;
    buffer_add(out, HEAD);
    buffer_add(out, "<p>What each runtime class costs on one host. A dot is a median, and its line the 95% interval. "
                    "Axes are logarithmic. \u00d7 is the ratio to the same work with no sandbox, unless another "
                    "baseline is named, and ~ marks a figure whose interval is too wide to act on.</p>\n");
    if (noise)
        buffer_format(
            out, "<p class=\"warning\" id=\"noise\">The machine was too noisy to tell small differences: %s.</p>\n",
            noise);
    if (has_failure)
        buffer_add(out, "<p class=\"warning\" id=\"failure\">Some measurements <a href=\"#skipped\">failed</a>.</p>\n");
    buffer_add(out, "<nav>");
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++)
        if (has_topic(results, topic))
            buffer_format(out, "<a href=\"#%s\">%s</a> ", topic_names[topic], topic_titles[topic]);
    buffer_add(
        out, "<a href=\"#skipped\">Skipped</a> <a href=\"#host\">Host</a></nav>\n<div class=\"wide\" id=\"headline\">");
    headline_write(out, results);
    buffer_add(out, "</div>\n");
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++)
        if (has_topic(results, topic))
            add_topic(out, results, topic);
    add_skips_and_host(out, results);
    buffer_add(out, "</main>\n</html>\n");
}
