#include "runtime/base/clock.h"

#include <limits.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

int64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int clock_ms_until(int64_t deadline)
{
    int64_t left = (deadline - clock_now() + MILLISECOND - 1) / MILLISECOND;
    return (int)MAX(0, MIN(left, INT_MAX));
}

void clock_sleep(int64_t duration)
{
    nanosleep(&(struct timespec){.tv_sec = duration / SECOND, .tv_nsec = duration % SECOND}, NULL);
}

void clock_back_off(int64_t since)
{
    const int64_t shortest = MILLISECOND / 10, longest = 50 * MILLISECOND;
    int64_t pause = (clock_now() - since) / 8;
    clock_sleep(MAX(shortest, MIN(pause, longest)));
}

int64_t clock_epoch_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * INT64_C(1000) + now.tv_nsec / MILLISECOND;
}

const char *clock_format(char out[40], int64_t epoch_ms)
{
    struct tm parts = {0};
    gmtime_r(&(time_t){epoch_ms / 1000}, &parts);
    size_t length = strftime(out, 32, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(out + length, 40 - length, ".%03uZ", (unsigned)((uint64_t)epoch_ms % 1000));
    return out;
}

const char *clock_timestamp(char out[40])
{
    return clock_format(out, clock_epoch_ms());
}
