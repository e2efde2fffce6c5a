/* What a job used, apart from what its sandbox had used before it. The page cache is not counted as its memory. */
#pragma once

#include "runtime/result/result.h"
#include "runtime/sandbox/sandbox.h"
#include "runtime/wire/frame.h"

struct meter {
    struct sandbox *sandbox;
    uint64_t earlier_peak, earlier_cpu_ns;
    uint64_t held_before; /* and not the job's */
    /* Over the samples so far. The rise is that of the held memory, from the least before it. */
    uint64_t least_held, least_cached, most_cached, greatest_rise;
    bool is_shared;  /* other processes have run beside the job, so the sandbox's figures are only a bound */
    int64_t started; /* 0 until the job runs */
};

/* Before the job's files arrive, since they count as its memory. */
void meter_begin(struct meter *meter, struct sandbox *sandbox);
void meter_start_clock(struct meter *meter);
void meter_sample(struct meter *meter);
/* Of the whole sandbox, since the job started. */
uint64_t meter_cpu_ns(const struct meter *meter);
/* `exit` is zeroed or the init's word, which is believed only as far as the host's own figures allow. */
void meter_read(struct meter *meter, const struct wire_exit *exit, uint64_t memory_limit, struct usage *usage);
