#include "runtime/sandbox/meter.h"

#include <sys/param.h>

#include "runtime/base/clock.h"

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount - MIN(amount, taken);
}

void meter_begin(struct meter *meter, struct sandbox *sandbox)
{
    struct sandbox_usage use = sandbox_usage(sandbox, USAGE_RESTART_PEAK | USAGE_MEMORY | USAGE_PEAK);
    uint64_t held_before = less(use.memory_held, sandbox->interpreter_memory);
    *meter = (struct meter){
        .sandbox = sandbox,
        .earlier_peak = use.memory_peak,
        .held_before = held_before,
        .least_held = held_before,
        .least_cached = use.memory_cached,
        .most_cached = use.memory_cached,
        .greatest_rise = use.memory_held - held_before,
    };
}

void meter_start_clock(struct meter *meter)
{
    meter->earlier_cpu_ns = sandbox_usage(meter->sandbox, USAGE_CPU).cpu_ns;
    meter->started = clock_now();
}

uint64_t meter_cpu_ns(const struct meter *meter)
{
    return less(sandbox_usage(meter->sandbox, USAGE_CPU).cpu_ns, meter->earlier_cpu_ns);
}

void meter_sample(struct meter *meter)
{
    struct sandbox_usage use = sandbox_usage(meter->sandbox, USAGE_MEMORY);
    meter->least_held = MIN(meter->least_held, use.memory_held);
    meter->least_cached = MIN(meter->least_cached, use.memory_cached);
    meter->most_cached = MAX(meter->most_cached, use.memory_cached);
    meter->greatest_rise = MAX(meter->greatest_rise, use.memory_held - meter->least_held);
}

/* The kernel keeps no peak without the page cache, so this is the greatest of three figures that each may miss it. */
static uint64_t peak_memory(const struct meter *meter, const struct wire_exit *exit)
{
    const struct sandbox *sandbox = meter->sandbox;
    uint64_t peak = sandbox_usage(meter->sandbox, USAGE_PEAK).memory_peak;
    /* Where the kernel cannot reset its peak, one that has not moved is from before the job. */
    uint64_t by_kernel = peak > meter->earlier_peak ? less(peak, meter->held_before + meter->most_cached) : 0;
    uint64_t largest_process = less(exit->peak_resident_bytes, sandbox->preloaded_memory);
    /* A process's figure includes shared libraries. But a guest reuses its freed pages, which the host does not see. */
    /* And gVisor may still be giving back the last job's pages, so that no sample finds its sandbox at its smallest. */
    bool has_many_jobs = sandbox->use == SANDBOX_FOR_SESSION || sandbox->use == SANDBOX_FOR_BATCH;
    bool frees_late = has_many_jobs && sandbox->class->backend->kernel != KERNEL_HOST;
    uint64_t not_the_jobs = frees_late ? 0 : meter->least_held;
    if (peak && sandbox->class->backend->kernel != KERNEL_GUEST)
        largest_process = MIN(largest_process, less(peak, not_the_jobs + meter->least_cached));
    return MAX(MAX(by_kernel, largest_process), meter->greatest_rise);
}

void meter_read(struct meter *meter, const struct wire_exit *exit, uint64_t memory_limit, struct usage *usage)
{
    if (!meter->started)
        return;
    usage->wall_ns = clock_now() - meter->started;
    /* The host hears of the end late if its caller is slow to read the output. */
    if (exit->wall_ns && exit->ending <= ENDED_SIGNALED && exit->wall_ns < (uint64_t)usage->wall_ns)
        usage->wall_ns = (int64_t)exit->wall_ns;
    usage->cpu_ns = meter_cpu_ns(meter);
    meter_sample(meter);
    uint64_t peak = peak_memory(meter, exit);
    if (meter->is_shared && exit->peak_resident_bytes) {
        usage->cpu_ns = MIN(usage->cpu_ns, exit->cpu_ns);
        peak = exit->peak_resident_bytes;
    }
    usage->peak_memory_bytes = MIN(peak, memory_limit);
}
