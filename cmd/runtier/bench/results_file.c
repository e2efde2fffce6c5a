/* Writes and reads results.json. */
#include <stdlib.h>
#include <string.h>

#include "cmd/runtier/bench/results.h"
#include "runtime/base/field.h"

enum { RESULTS_VERSION = 1, ENTRIES_MAX = 1000, SAMPLES_MAX = 100000 };
static const double SAMPLE_MAX = 1e9;

void json_real(struct json *json, const char *key, double value)
{
    json_thousandths(json, key, ((uint64_t)(value * 2000) + 1) / 2);
}

static void write_estimate(struct json *json, const struct estimate *estimate)
{
    json_real(json, "median", estimate->median);
    if (!estimate->has_interval) {
        json_null(json, "interval");
        return;
    }
    json_list(json, "interval");
    json_real(json, NULL, estimate->low);
    json_real(json, NULL, estimate->high);
    json_list_end(json);
}

static void write_samples(struct json *json, const char *key, const struct samples *samples)
{
    json_list(json, key);
    for (size_t i = 0; i < samples->count; i++)
        json_real(json, NULL, samples->values[i]);
    json_list_end(json);
}

static void write_series(struct json *json, const struct row *row, const struct series *series)
{
    struct summary summary = summarise(row, series);
    json_object(json, NULL);
    json_string(json, "contender", series->contender);
    write_estimate(json, &summary.value);
    json_real(json, "p95", summary.p95);
    json_real(json, "p99", summary.p99);
    json_string(json, "baseline", summary.has_ratio && !row->baseline ? series->baseline : NULL);
    if (summary.has_ratio) {
        json_object(json, "ratio");
        write_estimate(json, &summary.ratio);
        json_object_end(json);
    } else {
        json_null(json, "ratio");
    }
    json_bool(json, "noisy", summary.is_noisy);
    write_samples(json, "samples", &series->samples);
    write_samples(json, "cpu_ms", &series->cpu_ms);
    json_object_end(json);
}

static void write_row(struct json *json, const struct row *row)
{
    json_object(json, NULL);
    json_string(json, "name", row->name);
    json_string(json, "title", row->title);
    json_string(json, "topic", topic_names[row->topic]);
    json_string(json, "unit", unit_names[row->unit]);
    if (row->baseline)
        json_string(json, "baseline_row", row->baseline->name);
    json_list(json, "series");
    for (size_t i = 0; i < row->series_count; i++)
        write_series(json, row, &row->series[i]);
    json_list_end(json);
    json_object_end(json);
}

static void write_contender(struct json *json, const struct results *results, const struct contender *contender)
{
    uint64_t overhead = results_overhead_mib(results, contender->name);
    json_object(json, NULL);
    json_string(json, "name", contender->name);
    json_string(json, "kind", kind_names[contender->kind]);
    json_string(json, "backend", contender->backend);
    json_string(json, "version", contender->version);
    if (overhead)
        json_integer(json, "overhead_memory_bytes", (int64_t)(overhead << 20));
    else
        json_null(json, "overhead_memory_bytes");
    json_object_end(json);
}

void results_to_json(struct json *json, const struct results *results)
{
    CLEANUP(arena_free) struct arena arena = {0};
    json_object(json, NULL);
    json_integer(json, "version", RESULTS_VERSION);
    json_object(json, "about");
    for (size_t i = 0; i < results->fact_count; i++)
        json_string(json, results->facts[i].name, results->facts[i].value);
    json_object_end(json);
    json_integer(json, "busy_percent", (int64_t)results->busy_percent);
    json_string(json, "too_noisy", results_noise(&arena, results));
    json_list(json, "contenders");
    for (size_t i = 0; i < results->contender_count; i++)
        write_contender(json, results, &results->contenders[i]);
    json_list_end(json);
    json_list(json, "skipped");
    for (const struct skip *skip = results->skips; skip < results->skips + results->skip_count; skip++) {
        json_object(json, NULL);
        json_string(json, "what", skip->what);
        json_string(json, "reason", skip->reason);
        json_bool(json, "failed", skip->failed);
        json_object_end(json);
    }
    json_list_end(json);
    json_list(json, "rows");
    for (size_t i = 0; i < results->row_count; i++)
        if (results->rows[i]->series_count)
            write_row(json, results->rows[i]);
    json_list_end(json);
    json_object_end(json);
}

static int read_text(const struct field *map, const char *key, const char **text, struct error *err)
{
    *text = "";
    return field_require(MEMBER(map, key), err) < 0 ? -1 : field_string(MEMBER(map, key), text, err);
}

static int read_choice(const struct field *map, const char *key, const char *const *choices, size_t *index,
                       struct error *err)
{
    struct names names = names_of(choices);
    return field_require(MEMBER(map, key), err) < 0 ? -1 : field_choice(MEMBER(map, key), key, &names, index, err);
}

static int read_samples(struct results *results, const struct field *list, struct samples *samples, struct error *err)
{
    if (field_list(list, SAMPLES_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(list); i++) {
        struct field item = field_at(list, i);
        double value = field_is(&item, NODE_NUMBER) ? strtod(item.node->text, NULL) : -1;
        if (value < 0 || value > SAMPLE_MAX)
            return field_fail(&item, err, "a sample is a number from 0 to %g", SAMPLE_MAX);
        samples_add(results, samples, value);
    }
    return 0;
}

static int read_each(struct results *results, const struct field *list,
                     int (*read_one)(struct results *, const struct field *, struct error *), struct error *err)
{
    if (field_require(list, err) < 0 || field_list(list, ENTRIES_MAX, err) < 0)
        return -1;
    for (size_t i = 0; i < field_count(list); i++) {
        struct field entry = field_at(list, i);
        if (field_map(&entry, NULL, err) < 0 || read_one(results, &entry, err) < 0)
            return -1;
    }
    return 0;
}

/* Adds the series to the row that was read last. */
static int read_series(struct results *results, const struct field *entry, struct error *err)
{
    struct row *row = results->rows[results->row_count - 1];
    const char *contender, *baseline = NULL;
    if (read_text(entry, "contender", &contender, err) < 0 ||
        field_string(MEMBER(entry, "baseline"), &baseline, err) < 0)
        return -1;
    if (!results_find_contender(results, contender) || row_find_series(row, contender))
        return field_fail(MEMBER(entry, "contender"), err, "it must be one of `contenders`, once in each row");
    struct series *series = row_series(results, row, contender, baseline);
    if (read_samples(results, MEMBER(entry, "samples"), &series->samples, err) < 0 ||
        read_samples(results, MEMBER(entry, "cpu_ms"), &series->cpu_ms, err) < 0)
        return -1;
    return series->samples.count ? 0 : field_fail(MEMBER(entry, "samples"), err, "there must be at least one");
}

static int read_row(struct results *results, const struct field *entry, struct error *err)
{
    const char *name, *title, *baseline_name = NULL;
    size_t topic = 0, unit = 0;
    if (read_text(entry, "name", &name, err) < 0 || read_text(entry, "title", &title, err) < 0 ||
        read_choice(entry, "topic", topic_names, &topic, err) < 0 ||
        read_choice(entry, "unit", unit_names, &unit, err) < 0 ||
        field_string(MEMBER(entry, "baseline_row"), &baseline_name, err) < 0)
        return -1;
    if (results_find_row(results, name))
        return field_fail(MEMBER(entry, "name"), err, "another row has this name");
    const struct row *baseline = baseline_name ? results_find_row(results, baseline_name) : NULL;
    if (baseline_name && !baseline)
        return field_fail(MEMBER(entry, "baseline_row"), err, "it must be the name of an earlier row");
    results_row(
        results,
        &(struct row){
            .name = name, .title = title, .topic = (enum topic)topic, .unit = (enum unit)unit, .baseline = baseline});
    return read_each(results, MEMBER(entry, "series"), read_series, err);
}

static int read_contender(struct results *results, const struct field *entry, struct error *err)
{
    struct contender *contender = ARENA_PUSH(&results->arena, results->contenders, results->contender_count);
    size_t kind = 0;
    if (read_text(entry, "name", &contender->name, err) < 0 || read_choice(entry, "kind", kind_names, &kind, err) < 0 ||
        field_string(MEMBER(entry, "backend"), &contender->backend, err) < 0)
        return -1;
    contender->kind = (enum contender_kind)kind;
    return field_string(MEMBER(entry, "version"), &contender->version, err);
}

static int read_skip(struct results *results, const struct field *entry, struct error *err)
{
    struct skip *skip = ARENA_PUSH(&results->arena, results->skips, results->skip_count);
    if (read_text(entry, "what", &skip->what, err) < 0 || read_text(entry, "reason", &skip->reason, err) < 0)
        return -1;
    return field_bool(MEMBER(entry, "failed"), &skip->failed, err);
}

int results_parse(struct results *results, const char *name, struct buffer *text, struct error *err)
{
    const struct document document = {.name = name, .code = ERROR_INVALID_REQUEST, .arena = &results->arena};
    const struct node *tree;
    if (json_parse(&results->arena, text, &tree, err) < 0)
        return fail_as(err, ERROR_INVALID_REQUEST, "%.300s is not a results.json", name);
    struct field root = field_root(&document, tree), about = field_get(&root, "about");
    if (strtol(node_text(tree, "version", "0"), NULL, 10) != RESULTS_VERSION || !field_is(&about, NODE_MAP))
        return fail(err, ERROR_INVALID_REQUEST, "%.300s is not a results.json of version %d; run `runtier bench` again",
                    name, RESULTS_VERSION);
    for (size_t i = 0; i < field_count(&about); i++) {
        const struct member *fact = &about.node->members[i];
        results_add_fact(results, fact->key, fact->value->text ? fact->value->text : "");
    }
    if (field_unsigned(MEMBER(&root, "busy_percent"), 100, &results->busy_percent, err) < 0 ||
        read_each(results, MEMBER(&root, "contenders"), read_contender, err) < 0 ||
        read_each(results, MEMBER(&root, "skipped"), read_skip, err) < 0)
        return -1;
    return read_each(results, MEMBER(&root, "rows"), read_row, err);
}
