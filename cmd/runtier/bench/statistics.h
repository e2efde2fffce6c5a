/* Order statistics. Timings are skewed and have outliers, so nothing here assumes a distribution. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct estimate {
    double median;
    double low, high;  /* at least 95% sure to hold the true median; the extremes if there is no interval */
    bool has_interval; /* that takes six samples */
};

enum change { CHANGE_NONE, CHANGE_LOWER, CHANGE_HIGHER };

/* `count` must not be 0, in any of these. */
struct estimate estimate_median(const double *samples, size_t count);
/* Of the ratios round by round, so that what slowed a whole round cancels out. */
struct estimate estimate_ratio(const double *samples, const double *baseline, size_t count);
/* By nearest rank: the least sample that `percent` of them do not exceed. */
double percentile(const double *samples, size_t count, unsigned percent);
/* The interval runs from the sample of this rank, counted from 1, to its mirror image. 0 if there is none. */
size_t interval_rank(size_t count);

/* Too wide to act on. */
bool estimate_is_noisy(const struct estimate *estimate);
/* A change counts only if the intervals are apart and the medians differ by more than a twentieth. */
enum change estimate_change(const struct estimate *before, const struct estimate *after);
