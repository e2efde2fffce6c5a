/* Monotonic time, in nanoseconds. */
#pragma once

#include <stdint.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)

int64_t clock_now(void);
/* A timeout for poll: rounded up, and 0 once the deadline has passed. */
int clock_ms_until(int64_t deadline);
void clock_sleep(int64_t duration);
