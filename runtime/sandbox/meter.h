/* What a job used, apart from what its sandbox had used before it. */
#pragma once

#include "runtime/sandbox/cgroup.h"
#include "runtime/sandbox/result.h"
#include "runtime/wire/frame.h"

struct meter {
    struct cgroup *cgroup;
    uint64_t idle_memory, earlier_peak, sampled_peak, earlier_cpu_ns;
    bool in_guest;
    int64_t started; /* 0 until the job runs */
};

/* Before the job's files arrive, since they count as its memory. */
void meter_begin(struct meter *meter, struct cgroup *cgroup, uint64_t idle_memory, bool in_guest);
void meter_start_clock(struct meter *meter);
void meter_sample(struct meter *meter);
/* `exit` is zeroed or the init's word, which is believed only as far as the host's own figures allow. */
void meter_read(const struct meter *meter, const struct wire_exit *exit, uint64_t memory_limit, struct usage *usage);
