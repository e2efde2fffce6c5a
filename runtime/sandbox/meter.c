#include "runtime/sandbox/meter.h"

#include <sys/param.h>

#include "runtime/base/clock.h"

void meter_begin(struct meter *meter, struct cgroup *cgroup, uint64_t idle_memory, bool in_guest)
{
    cgroup_reset_peak(cgroup);
    *meter = (struct meter){
        .cgroup = cgroup,
        .idle_memory = idle_memory,
        .in_guest = in_guest,
        .earlier_peak = cgroup_memory_peak(cgroup),
    };
}

void meter_start_clock(struct meter *meter)
{
    meter->earlier_cpu_ns = cgroup_cpu_ns(meter->cgroup);
    meter->started = clock_now();
}

void meter_sample(struct meter *meter)
{
    uint64_t now = cgroup_memory_now(meter->cgroup);
    meter->sampled_peak = MAX(meter->sampled_peak, now);
}

void meter_read(const struct meter *meter, const struct wire_exit *exit, uint64_t memory_limit, struct usage *usage)
{
    if (!meter->started)
        return;
    uint64_t cpu_ns = cgroup_cpu_ns(meter->cgroup), peak = cgroup_memory_peak(meter->cgroup);
    usage->wall_ns = clock_now() - meter->started;
    /* The host hears of the end late if its caller is slow to read the output. */
    if (exit->wall_ns && exit->ending <= ENDED_SIGNALED && exit->wall_ns < (uint64_t)usage->wall_ns)
        usage->wall_ns = (int64_t)exit->wall_ns;
    usage->cpu_ns = cpu_ns - MIN(cpu_ns, meter->earlier_cpu_ns);

    /* Where the kernel keeps no peak, or cannot reset it, the start of the sandbox may hide the job's. */
    if (peak <= meter->earlier_peak) {
        uint64_t estimate = MAX(meter->sampled_peak, meter->idle_memory + MIN(exit->peak_resident_bytes, memory_limit));
        peak = peak ? MIN(peak, estimate) : estimate;
    }
    peak -= MIN(peak, meter->idle_memory);
    /* A guest hands out again the pages that it has freed, which the host does not see. */
    usage->peak_memory_bytes = MIN(MAX(peak, meter->in_guest ? exit->peak_resident_bytes : 0), memory_limit);
}
