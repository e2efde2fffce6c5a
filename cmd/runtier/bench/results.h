/*
 * The results of a benchmark, and their file results.json. Only the samples are read back from the file; every
 * statistic is computed again.
 */
#pragma once

#include "cmd/runtier/bench/statistics.h"
#include "runtime/base/json.h"

#define NO_SANDBOX "no sandbox"

enum topic {
    TOPIC_COLD,
    TOPIC_PHASES,
    TOPIC_MEMORY,
    TOPIC_WARM,
    TOPIC_THROUGHPUT,
    TOPIC_BATCH,
    TOPIC_SESSIONS,
    TOPIC_WORK,
    TOPIC_COUNT
};
enum unit { UNIT_MS, UNIT_MIB, UNIT_RATE, UNIT_COUNT };
enum contender_kind { KIND_UNSANDBOXED, KIND_CLASS, KIND_BARE, KIND_PEER, KIND_COUNT };

struct contender {
    const char *name;
    enum contender_kind kind;
    const char *backend, *version; /* either may be NULL */
};

struct samples {
    double *values;
    size_t count;
};

struct series {
    const char *contender;
    const char *baseline; /* another contender of the same row, or NULL */
    struct samples samples, cpu_ms;
};

struct row {
    const char *name, *title;
    enum topic topic;
    enum unit unit;
    const struct row *baseline; /* an earlier row, with whose series of the same contender each series is compared */
    struct series *series;
    size_t series_count;
};

struct skip {
    const char *what, *reason;
    bool failed; /* true if it should have worked, false if it does not apply */
};

struct fact {
    const char *name, *value;
};

/* Zeroed results are empty. The arena holds all that they point to. */
struct results {
    struct arena arena;
    struct fact *facts;
    struct contender *contenders;
    struct row **rows;
    struct skip *skips;
    size_t fact_count, contender_count, row_count, skip_count;
    uint64_t busy_percent; /* the share of the CPUs that other work took while the benchmark was idle */
};

struct summary {
    struct estimate value, ratio;
    double p95, p99;
    const char *baseline; /* the name of the contender or the row that `ratio` is of */
    bool has_ratio, is_noisy;
};

/* These two copy the text that they are given. */
void results_add_fact(struct results *results, const char *name, const char *value);
void results_skip(struct results *results, const char *what, const char *reason, bool failed);
/* Finds the row, or adds it. Its baseline is the row that has the name of the description's. */
struct row *results_row(struct results *results, const struct row *description);
/* Finds the series, or adds it. The pointer is valid until another series is added to the row. */
struct series *row_series(struct results *results, struct row *row, const char *contender, const char *baseline);
void row_drop_series(struct row *row, const char *contender);
void samples_add(struct results *results, struct samples *samples, double value);
void results_free(struct results *results);

/* These return NULL if there is no such item. */
const struct row *results_find_row(const struct results *results, const char *name);
const struct series *row_find_series(const struct row *row, const char *contender);
const struct contender *results_find_contender(const struct results *results, const char *name);

struct summary summarise(const struct row *row, const struct series *series);
/* Returns the reason that the machine was too noisy for small differences to show, or NULL. */
const char *results_noise(struct arena *arena, const struct results *results);
/* Returns the memory to allow for a class's idle sandbox, in whole MiB, or 0 if that was not measured. */
uint64_t results_overhead_mib(const struct results *results, const char *class);

extern const char *const topic_names[TOPIC_COUNT + 1], *const unit_names[UNIT_COUNT + 1],
                                                           *const kind_names[KIND_COUNT + 1];

void results_to_json(struct json *json, const struct results *results);
void json_real(struct json *json, const char *key, double value);
/* `name` is for errors. `text` may be modified. Free the results whether or not this fails. */
int results_parse(struct results *results, const char *name, struct buffer *text, struct error *err);
