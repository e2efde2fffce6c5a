#include "runtime/sandbox/cpu_share.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "runtime/base/clock.h"

#define INTERVAL (250 * MILLISECOND)

/* One for each name that any policy has given a caller since the server started. Untouched pages cost nothing. */
enum { ACCOUNTS_MAX = 1 << 16 };

static struct cpu_account *accounts, *joined;

int cpu_accounts_open(struct error *err)
{
    void *memory =
        mmap(NULL, ACCOUNTS_MAX * sizeof(*accounts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return fail_errno(err, "cannot make the callers' CPU accounts");
    accounts = memory;
    return 0;
}

struct cpu_account *cpu_account_at(uint32_t number)
{
    return accounts && number > 0 && number < ACCOUNTS_MAX ? &accounts[number] : NULL;
}

void cpu_account_join(uint32_t number)
{
    joined = cpu_account_at(number);
}

void cpu_share_count(struct cpu_share *share, struct sandbox *sandbox)
{
    uint64_t used = joined ? sandbox_usage(sandbox, USAGE_CPU).cpu_ns : 0;
    if (used <= share->counted_ns)
        return;
    joined->used_ns += used - share->counted_ns;
    share->counted_ns = used;
}

int64_t cpu_share_update(struct cpu_share *share, struct sandbox *sandbox, bool is_at_work)
{
    if (!joined)
        return NEVER;
    uint32_t sandboxes = joined->sandboxes, divisor = MAX(sandboxes, 1);
    if (divisor != MAX(share->divisor, 1) && sandbox_operations(sandbox)->divide_cpu_weight)
        sandbox_operations(sandbox)->divide_cpu_weight(sandbox, share->divisor = divisor);
    if (share->next_count && clock_now() >= share->next_count) {
        cpu_share_count(share, sandbox);
        share->next_count = 0;
    }
    if (is_at_work && !share->next_count)
        share->next_count = clock_now() + INTERVAL;
    return share->next_count ?: NEVER;
}
