/* What the host and the init agree on about the inside of a sandbox. */
#pragma once

#include <stdint.h>

#define SANDBOX_WORKSPACE "/workspace"
/* For code that must not be among the workspace's files. Only the init can write beneath /dev. */
#define SANDBOX_CODE "/dev/job"
#define SANDBOX_CODE_STEM "runtier_job"
#define SANDBOX_USER "agent"
#define SANDBOX_HOME "/home/" SANDBOX_USER
#define SANDBOX_HOSTNAME "sandbox"
#define SANDBOX_PRIVATE "/.runtier"
#define SANDBOX_INIT SANDBOX_PRIVATE "/init"
#define SANDBOX_COMPAT_LIBRARY SANDBOX_PRIVATE "/compat.so"
/* /etc/ld.so.preload leads here, where the init can write and the job cannot. Usually there is no such file. */
#define SANDBOX_PRELOAD_LIST "/dev/.preload"
/* Among the files that show a job its limits. */
#define SANDBOX_CGROUP "/sys/fs/cgroup"
#define SANDBOX_MEMORY_LIMIT SANDBOX_CGROUP "/memory.max"
#define SANDBOX_MEMORY_USED SANDBOX_CGROUP "/memory.current"
/* In a written bundle: the frames that a supervisor would have sent. */
#define SANDBOX_JOB_FILE SANDBOX_PRIVATE "/job"

/* On the sandbox's 127.0.0.1. The last two lie above the range that Linux gives to outgoing connections. */
enum { LOCAL_DNS_PORT = 53, LOCAL_PROXY_PORT = 61080, LOCAL_FIRST_ROUTE_PORT = 61100 };

/* In characters. A zeroed one stands for no terminal. */
struct terminal_size {
    uint16_t columns, rows;
};

/* What a job's system calls reach. */
enum kernel {
    KERNEL_HOST,
    KERNEL_USERSPACE, /* an imitation of Linux, as gVisor is. Its CPUs are not real ones */
    KERNEL_GUEST,     /* Linux in a virtual machine. The host sees neither its use of memory nor its OOM kills */
};

/* What a sandbox is given. A link's contents are its target, a tree's are a tar, and FILE_CODE lies in SANDBOX_CODE. */
enum file_type { FILE_REGULAR, FILE_DIRECTORY, FILE_LINK, FILE_CODE, FILE_TREE };

enum { SANDBOX_UID = 1000, SANDBOX_GID = 1000, SANDBOX_ID_COUNT = 65536, SANDBOX_CPUS_MAX = 8192 };

/*
 * Under `user: image` and `user: root`, the init gets its sandbox's account in this argument, and starts jobs in a user
 * namespace of their own. Their root is this id outside it, and all their other ids are the same. The init's own id, 0,
 * is not mapped there, so no capability of a job applies to the init or its files.
 */
#define SANDBOX_ACCOUNT_FLAG "--account="
enum { SANDBOX_JOB_ROOT_ID = SANDBOX_ID_COUNT - 1 };

/* Turns an id of that namespace into the one that the init and the runtime know, and back. */
static inline uint32_t id_outside_job(uint32_t id)
{
    return id == 0 || id == SANDBOX_JOB_ROOT_ID ? SANDBOX_JOB_ROOT_ID - id : id;
}

/* The first of 16 groups that mark the processes of a job. Without root, a sandbox has only the ids below 1024. */
enum { SANDBOX_FIRST_MARK_GID = 1008 };
#define SANDBOX_MARK_GROUPS \
    "job0:x:1008:\njob1:x:1009:\njob2:x:1010:\njob3:x:1011:\njob4:x:1012:\njob5:x:1013:\njob6:x:1014:\njob7:x:1015:\n" \
    "job8:x:1016:\njob9:x:1017:\njob10:x:1018:\njob11:x:1019:\njob12:x:1020:\njob13:x:1021:\njob14:x:1022:\njob15:x:" \
    "1023:\n"

/* Exit codes that `runtier run` and the init of a written bundle share. */
enum {
    EXIT_TIMEOUT = 124,
    EXIT_CANNOT_RUN = 125,
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
    EXIT_CANCELLED = 130,
    EXIT_OUT_OF_MEMORY = 137,
};
