/*
 * On Linux, a seccomp filter hands these calls to the init, which works for static programs too and pins nothing: the
 * job's CPU i of n stands for every n-th real one. On gVisor an affinity binds no real CPU, so the init just sets it.
 */
#include "cmd/init/resources.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

#ifdef __x86_64__
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

/* SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, of Linux 5.19: no signal interrupts a call that the init has taken up. */
enum { UNINTERRUPTED = 1 << 5 };

struct cpus {
    cpu_set_t sets[SANDBOX_CPUS_MAX / CPU_SETSIZE];
};

#define HAS_CPU(mask, cpu) CPU_ISSET_S((cpu), sizeof(struct cpus), (mask).sets)
#define ADD_CPU(mask, cpu) CPU_SET_S((cpu), sizeof(struct cpus), (mask).sets)

/* Where the init's own code begins and ends, from the linker. */
extern const char __executable_start[], etext[];

static struct {
    struct operation operation;
    int listener;
    uint64_t memory_bytes, kernel_memory_bytes;
    unsigned cpus;
    bool preloads, saw_message_queue;
} shown = {.listener = -1};

/* The init is under the filter too, and cannot answer itself, so calls from its own code pass. */
static int listen_for_questions(void)
{
    enum { ASK = 13, PASS, ADDRESS = offsetof(struct seccomp_data, instruction_pointer) };
    const uint64_t first = (uintptr_t)__executable_start, end = (uintptr_t)etext;
#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (offset))
#define JUMP(at, test, value, yes, no) \
    [at] = BPF_JUMP(BPF_JMP | (test) | BPF_K, (uint32_t)(value), (yes)-1 - (at), (no)-1 - (at))
    struct sock_filter filter[] = {
        LOAD(offsetof(struct seccomp_data, arch)),
        JUMP(1, BPF_JEQ, OWN_ARCHITECTURE, 2, PASS),
        LOAD(offsetof(struct seccomp_data, nr)),
        JUMP(3, BPF_JEQ, SYS_sysinfo, 7, 4),
        JUMP(4, BPF_JEQ, SYS_sched_getaffinity, 7, 5),
        JUMP(5, BPF_JEQ, SYS_sched_setaffinity, 7, 6),
        JUMP(6, BPF_JEQ, SYS_mq_open, ASK, PASS),
        /* The code is far shorter than 4 GiB, so its distance from `first` is told by the low half alone. */
        LOAD(ADDRESS + 4),
        JUMP(8, BPF_JEQ, first >> 32, 10, 9),
        JUMP(9, BPF_JEQ, end >> 32, 10, ASK),
        LOAD(ADDRESS),
        BPF_STMT(BPF_ALU | BPF_SUB | BPF_K, (uint32_t)first),
        JUMP(12, BPF_JGE, end - first, ASK, PASS),
        [ASK] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        [PASS] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(filter), filter};
    const unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | UNINTERRUPTED, &program);
    return (int)(listener < 0 ? syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) : listener);
}

/* See cmd/init/compat. It costs every program a little, so it is loaded only where it is needed. */
static void preload_library(void)
{
    static const char list[] = SANDBOX_COMPAT_LIBRARY "\n";
    struct error err;
    if (!shown.preloads && create_file(AT_FDCWD, SANDBOX_PRELOAD_LIST, 0644, list, strlen(list), &err) < 0)
        init_fail("%s", err.message);
    shown.preloads = true;
}

void resources_show(const struct wire_start *start, pid_t running)
{
    bool cpus_change = start->cpus != shown.cpus;
    shown.memory_bytes = start->memory_bytes;
    shown.cpus = MAX(start->cpus, 1);
    if (shown.listener >= 0)
        return;
    if (shown.kernel_memory_bytes / 1024 != shown.memory_bytes / 1024)
        preload_library();
    if (start->kernel != KERNEL_USERSPACE || !cpus_change)
        return;
    struct cpus first = {0};
    for (unsigned cpu = 0; cpu < shown.cpus; cpu++)
        ADD_CPU(first, cpu);
    sched_setaffinity(0, sizeof(first), first.sets);
    if (running)
        sched_setaffinity(running, sizeof(first), first.sets);
}

void resources_expect_change(const struct wire_start *start)
{
    resources_show(start, 0);
    if (shown.listener < 0)
        preload_library();
}

/* The answers below return what the system call is to return, or minus its errno. */
static long give(int memory, uint64_t address, const void *bytes, size_t length, long result)
{
    return pwrite(memory, bytes, length, (off_t)address) == (ssize_t)length ? result : -EFAULT;
}

static long answer_sysinfo(int memory, uint64_t address)
{
    struct sysinfo info = {0};
    char used[32] = "";
    sysinfo(&info);
    read_line_file(AT_FDCWD, SANDBOX_MEMORY_USED, used, sizeof(used));
    info.totalram = shown.memory_bytes;
    info.freeram = info.totalram - MIN(strtoull(used, NULL, 10), info.totalram);
    info.sharedram = info.bufferram = info.totalswap = info.freeswap = info.totalhigh = info.freehigh = 0;
    info.mem_unit = 1;
    return give(memory, address, &info, sizeof(info), 0);
}

enum direction { TO_REAL, TO_SHOWN };

static struct cpus translate(const struct cpus *from, enum direction direction)
{
    struct cpus real = {0}, to = {0};
    sched_getaffinity(0, sizeof(real), real.sets);
    unsigned count = (unsigned)CPU_COUNT_S(sizeof(real), real.sets);
    for (unsigned cpu = 0, rank = 0; rank < count; cpu++) {
        if (!HAS_CPU(real, cpu))
            continue;
        unsigned shown_cpu = rank++ % shown.cpus;
        if (HAS_CPU(*from, direction == TO_REAL ? shown_cpu : cpu))
            ADD_CPU(to, direction == TO_REAL ? cpu : shown_cpu);
    }
    return to;
}

static long answer_get_affinity(int memory, pid_t thread, uint32_t size, uint64_t address)
{
    struct cpus real;
    size_t needed = CPU_ALLOC_SIZE(shown.cpus);
    if (size < needed || size % sizeof(long))
        return -EINVAL;
    if (sched_getaffinity(thread, sizeof(real), real.sets) < 0)
        return -errno;
    struct cpus answer = translate(&real, TO_SHOWN);
    return give(memory, address, &answer, needed, (long)needed);
}

static long answer_set_affinity(int memory, pid_t thread, uint32_t size, uint64_t address)
{
    struct cpus wanted = {0};
    size_t length = MIN(size, CPU_ALLOC_SIZE(shown.cpus));
    if (thread == getpid())
        return -EPERM;
    if (pread(memory, &wanted, length, (off_t)address) != (ssize_t)length)
        return -EFAULT;
    struct cpus real = translate(&wanted, TO_REAL);
    return sched_setaffinity(thread, sizeof(real), real.sets) < 0 ? -errno : 0;
}

static long answer(const struct seccomp_notif *question, int memory)
{
    const __u64 *arguments = question->data.args;
    if (question->data.nr == SYS_sysinfo)
        return answer_sysinfo(memory, arguments[0]);
    pid_t thread = (pid_t)arguments[0] ? (pid_t)arguments[0] : (pid_t)question->pid;
    return (question->data.nr == SYS_sched_getaffinity ? answer_get_affinity : answer_set_affinity)(
        memory, thread, (uint32_t)arguments[1], arguments[2]);
}

/* As the job's user, so that a job can have nothing done here that it could not do itself. */
static void answer_next(void)
{
    struct seccomp_notif question = {0};
    if (ioctl(shown.listener, SECCOMP_IOCTL_NOTIF_RECV, &question) < 0)
        return;
    /* The kernel answers a process whose memory is closed to others. */
    struct seccomp_notif_resp reply = {question.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    if (question.data.nr == SYS_mq_open) {
        shown.saw_message_queue = true;
        ioctl(shown.listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
        return;
    }
    AUTO_FREE char *path = xformat("/proc/%u/mem", question.pid);
    /* In a namespace of the jobs' own, only its owner can reach a process's memory. */
    if (identity_is_nested())
        identity_use_job_root();
    else
        identity_use_job_user();
    AUTO_CLOSE int memory = open(path, O_RDWR | O_CLOEXEC);
    /* By now the pid could be another process's. */
    if (memory >= 0 && ioctl(shown.listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &question.id) == 0) {
        long result = answer(&question, memory);
        reply = (struct seccomp_notif_resp){question.id, MAX(result, 0), (int)MIN(result, 0)};
    }
    identity_use_own();
    ioctl(shown.listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}

static void advance(struct operation *operation, const short ready[WATCHED_MAX])
{
    if (ready[0])
        answer_next();
    operation_watch(operation, 0, shown.listener, POLLIN);
}

bool resources_hears_calls(void)
{
    return shown.listener >= 0;
}

bool resources_saw_message_queue(void)
{
    return shown.saw_message_queue;
}

void resources_setup(void)
{
    struct stat status;
    struct sysinfo kernel = {0};
    if (fstatat(AT_FDCWD, "/", &status, AT_NO_AUTOMOUNT) < 0 && errno == EINVAL)
        preload_library();
    if ((shown.listener = listen_for_questions()) < 0)
        sysinfo(&kernel);
    shown.kernel_memory_bytes = (uint64_t)kernel.totalram * kernel.mem_unit;
    shown.operation.advance = advance;
    operation_start(&shown.operation, &init.loop);
}
