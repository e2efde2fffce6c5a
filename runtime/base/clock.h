/* Monotonic time, in nanoseconds. */
#pragma once

#include <stdint.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX

int64_t clock_now(void);
/* Returns a timeout for poll: rounded up, and 0 once the deadline has passed. */
int clock_ms_until(int64_t deadline);
void clock_sleep(int64_t duration);
/*
 * Sleeps between two polls of something that has been awaited from `since`. The pause grows with the wait, so that many
 * waiters do not take the CPU from the work that they are waiting for.
 */
void clock_back_off(int64_t since);

/* Returns milliseconds since the epoch, for a time that must outlast a reboot. This clock can jump. */
int64_t clock_epoch_ms(void);
/* The current time in UTC, as RFC 3339 with milliseconds. The text lasts until the end of the enclosing block. */
#define TIMESTAMP() clock_timestamp((char[40]){0})
const char *clock_timestamp(char out[40]);
/* The same for a time in milliseconds since the epoch. Two such texts compare as their times do. */
const char *clock_format(char out[40], int64_t epoch_ms);
