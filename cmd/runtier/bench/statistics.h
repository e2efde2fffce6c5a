/* Order statistics. Timings are skewed and have outliers, so nothing here assumes a distribution. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct estimate {
    double median;
    double low, high;  /* the 95% confidence interval of the median, or the extremes if there is none */
    bool has_interval; /* an interval needs at least six samples */
};

enum change { CHANGE_NONE, CHANGE_LOWER, CHANGE_HIGHER };

/* `count` must not be 0 in any of these functions. */
struct estimate estimate_median(const double *samples, size_t count);
/* Estimates the median of the ratios within each round, so that whatever slowed a whole round cancels out. */
struct estimate estimate_ratio(const double *samples, const double *baseline, size_t count);
/* Uses the nearest-rank method: the smallest sample that `percent` of the samples do not exceed. */
double percentile(const double *samples, size_t count, unsigned percent);
/*
 * The interval runs from the sample of this rank, counted from 1, to the sample of the same rank from the top. Returns
 * 0 if there are too few samples.
 */
size_t interval_rank(size_t count);

/* Returns whether the interval is missing, or too wide to act on. */
bool estimate_is_noisy(const struct estimate *estimate);
/* A change counts only if the intervals do not overlap and the medians differ by more than 5%. */
enum change estimate_change(const struct estimate *before, const struct estimate *after);
