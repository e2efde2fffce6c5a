#include "cmd/init/marks.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "runtime/wire/layout.h"

static int take_groups(job_mark mark)
{
    gid_t groups[MARK_BITS];
    size_t count = 0;
    for (unsigned bit = 0; bit < MARK_BITS; bit++)
        if (mark >> bit & 1)
            groups[count++] = SANDBOX_FIRST_MARK_GID + bit;
    return (int)syscall(SYS_setgroups, count, groups);
}

static job_mark mark_in_groups(const char *groups)
{
    job_mark mark = NO_MARK;
    char *end;
    for (const char *at = groups; *at >= '0' && *at <= '9'; at = end + strspn(end, " ")) {
        unsigned long bit = strtoul(at, &end, 10) - SANDBOX_FIRST_MARK_GID;
        mark |= (job_mark)(bit < MARK_BITS ? 1U << bit : 0);
    }
    return mark;
}

/* A mark is the distance of the hard limit below this. */
static rlim_t unmarked_limit(void)
{
    static struct rlimit own;
    if (!own.rlim_max)
        getrlimit(RLIMIT_RSS, &own);
    return MIN(own.rlim_max, (rlim_t)1 << 60);
}

/*
 * A change of the limit succeeds and does nothing, since PAM sets every limit in `su`. A call that also wants the old
 * value fails. Other ABIs are left to the job's own filter to refuse.
 */
static int freeze_limit(void)
{
    enum { PRLIMIT = 4, OLD_VALUE = 11, IGNORE = 15, REFUSE, PASS };
#define LOAD(member, half) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member) + (half)*4UL)
#define JUMP(at, value, yes, no) [at] = BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (value), (yes)-1 - (at), (no)-1 - (at))
    struct sock_filter steps[] = {
        LOAD(nr, 0),
        JUMP(1, SYS_setrlimit, 2, PRLIMIT),
        LOAD(args[0], 0),
        JUMP(3, RLIMIT_RSS, IGNORE, PASS),
        JUMP(PRLIMIT, SYS_prlimit64, 5, PASS),
        LOAD(args[1], 0),
        JUMP(6, RLIMIT_RSS, 7, PASS),
        LOAD(args[2], 0),
        JUMP(8, 0, 9, OLD_VALUE),
        LOAD(args[2], 1),
        JUMP(10, 0, PASS, OLD_VALUE),
        [OLD_VALUE] = LOAD(args[3], 0),
        JUMP(12, 0, 13, REFUSE),
        LOAD(args[3], 1),
        JUMP(14, 0, IGNORE, REFUSE),
        [IGNORE] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
        [REFUSE] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        [PASS] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(steps), steps};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0);
}

int mark_take(job_mark mark)
{
    if (mark == NO_MARK)
        return 0;
    if (!identity_is_nested())
        return take_groups(mark);
    rlim_t limit = unmarked_limit() - mark;
    return setrlimit(RLIMIT_RSS, &(struct rlimit){limit, limit}) < 0 ? -1 : freeze_limit();
}

job_mark mark_of(pid_t pid, const char *groups)
{
    struct rlimit limit;
    if (!identity_is_nested())
        return mark_in_groups(groups);
    if (prlimit(pid, RLIMIT_RSS, NULL, &limit) < 0 || limit.rlim_max > unmarked_limit())
        return NO_MARK;
    return (job_mark)(unmarked_limit() - limit.rlim_max);
}
