#include "cmd/runtier/bench/statistics.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/memory.h"

static const double TAIL_PROBABILITY = 0.025, MAX_INTERVAL_RATIO = 1.5, MIN_CHANGE_RATIO = 1.05;

static int compare(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static double *sorted_copy(const double *samples, size_t count)
{
    double *sorted = memcpy(xcalloc(count, sizeof(*sorted)), samples, count * sizeof(*sorted));
    qsort(sorted, count, sizeof(*sorted), compare);
    return sorted;
}

/*
 * The number of samples below the true median has a binomial distribution. Its weights are computed from the middle
 * outwards, so that they cannot overflow.
 */
size_t interval_rank(size_t count)
{
    AUTO_FREE double *weights = xcalloc(count / 2 + 1, sizeof(*weights));
    double total = count % 2 ? 2 : 1, tail = 0;
    weights[count / 2] = 1;
    for (size_t below = count / 2; below > 0; below--) {
        weights[below - 1] = weights[below] * (double)below / (double)(count - below + 1);
        total += 2 * weights[below - 1];
    }
    size_t rank = 0;
    while (rank < count / 2 && (tail += weights[rank]) <= TAIL_PROBABILITY * total)
        rank++;
    return rank;
}

struct estimate estimate_median(const double *samples, size_t count)
{
    AUTO_FREE double *sorted = sorted_copy(samples, count);
    size_t rank = interval_rank(count), skipped = rank ? rank - 1 : 0;
    return (struct estimate){.median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2,
                             .low = sorted[skipped],
                             .high = sorted[count - 1 - skipped],
                             .has_interval = rank > 0};
}

struct estimate estimate_ratio(const double *samples, const double *baseline, size_t count)
{
    AUTO_FREE double *ratios = xcalloc(count, sizeof(*ratios));
    for (size_t i = 0; i < count; i++)
        ratios[i] = samples[i] / baseline[i];
    return estimate_median(ratios, count);
}

double percentile(const double *samples, size_t count, unsigned percent)
{
    AUTO_FREE double *sorted = sorted_copy(samples, count);
    size_t rank = (count * percent + 99) / 100;
    return sorted[rank ? rank - 1 : 0];
}

bool estimate_is_noisy(const struct estimate *estimate)
{
    return !estimate->has_interval || estimate->high > estimate->low * MAX_INTERVAL_RATIO;
}

enum change estimate_change(const struct estimate *before, const struct estimate *after)
{
    if (!before->has_interval || !after->has_interval)
        return CHANGE_NONE;
    if (after->low > before->high && after->median > before->median * MIN_CHANGE_RATIO)
        return CHANGE_HIGHER;
    return after->high < before->low && after->median * MIN_CHANGE_RATIO < before->median ? CHANGE_LOWER : CHANGE_NONE;
}
