#include "cmd/init/leftovers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cmd/init/resources.h"
#include "cmd/init/template.h"

enum { TABLE_BYTES = 4096, TEMPLATE_SOCKETS = 2 };

static struct {
    int sockets, traffic; /* tables of /proc/net */
    long socket_count;
    char traffic_text[TABLE_BYTES];
} saved = {.sockets = -1, .traffic = -1};

/* Nothing lists message queues, so where the init is not told that a job opens one, a job may not. */
void leftovers_begin(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mq_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (resources_hears_calls() ||
        (syscall(SYS_mq_open, "absent", O_RDONLY | O_CLOEXEC, 0, NULL) < 0 && errno == ENOSYS))
        return;
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(steps), steps}, 0, 0) < 0)
        init_fail("the init cannot forbid message queues: %s", strerror(errno));
}

static bool read_table(int fd, char text[TABLE_BYTES])
{
    ssize_t got = pread(fd, text, TABLE_BYTES - 1, 0);
    text[got > 0 ? got : 0] = '\0';
    return got > 0 && got < TABLE_BYTES / 2;
}

/* Without the template's, which may come and go. Returns -1 if the table cannot be read. */
static long count_sockets(void)
{
    char text[TABLE_BYTES];
    long lines = 0;
    if (!read_table(saved.sockets, text))
        return -1;
    for (const char *at = text; (at = strchr(at, '\n')); at++)
        lines++;
    return lines - (template_is_alive() ? TEMPLATE_SOCKETS : 0);
}

int leftovers_save(void)
{
    if (saved.sockets < 0) {
        saved.sockets = open("/proc/net/unix", O_RDONLY | O_CLOEXEC);
        saved.traffic = open("/proc/net/dev", O_RDONLY | O_CLOEXEC);
    }
    saved.socket_count = count_sockets();
    if (saved.socket_count >= 0 && read_table(saved.traffic, saved.traffic_text))
        return 0;
    errno = ENOTSUP;
    return -1;
}

/* A kernel without one kind of object has none of that kind. */
static bool has_system_v_objects(void)
{
    struct shm_info memory = {0};
    struct seminfo semaphores = {0};
    struct msginfo queues = {0};
    if ((shmctl(0, SHM_INFO, (struct shmid_ds *)&memory) < 0 && errno != ENOSYS) ||
        (semctl(0, 0, SEM_INFO, &semaphores) < 0 && errno != ENOSYS) ||
        (msgctl(0, MSG_INFO, (struct msqid_ds *)&queues) < 0 && errno != ENOSYS))
        return true;
    return memory.used_ids || semaphores.semusz || queues.msgpool;
}

bool leftovers_exist(void)
{
    char traffic[TABLE_BYTES];
    long sockets = count_sockets();
    return sockets < 0 || sockets > saved.socket_count || !read_table(saved.traffic, traffic) ||
           strcmp(traffic, saved.traffic_text) != 0 || resources_saw_message_queue() || has_system_v_objects();
}
