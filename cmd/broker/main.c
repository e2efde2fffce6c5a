/*
 * The broker's start-up: it reads its configuration from stdin and gives up root before it reads anything from the
 * sandbox.
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cmd/broker/broker.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"
#include "seccomp/networked.h"

enum { CONFIG_BYTES_MAX = 512 << 20 };

void broker_lock(const struct broker *broker, size_t which, bool locked)
{
    struct flock lock = {.l_type = locked ? F_WRLCK : F_UNLCK, .l_start = (off_t)which, .l_len = 1};
    if (TEMP_FAILURE_RETRY(fcntl(broker->config.files.connection_log, F_SETLKW, &lock)) < 0)
        _exit(EXIT_CANNOT_RUN);
}

void broker_record(const struct broker *broker, const struct destination *target, enum connection_verdict verdict)
{
    broker_lock(broker, 0, true);
    connection_log_add(broker->connection_log, HOST_TEXT(target), target->port, verdict);
    broker_lock(broker, 0, false);
}

static int give_up_root(uid_t user, struct error *err)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* The broker of a Pod may have been started without root. */
    bool changes_user = user != geteuid();
    if (user == 0 || chdir("/") < 0 ||
        (changes_user &&
         (setgroups(0, NULL) < 0 || setresgid(user, user, user) < 0 || setresuid(user, user, user) < 0)) ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno(err, "cannot become the user %u", user);
    return !changes_user && confine_from_own_user(err) < 0 ? -1 : confine_networked(err);
}

int broker_read_config(struct broker_config *config, int fd, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    return read_fd(fd, "the broker's configuration", CONFIG_BYTES_MAX, &text, err) < 0
               ? -1
               : broker_config_read(config, &text, err);
}

static int prepare(struct broker *broker, struct error *err)
{
    if (broker_read_config(&broker->config, STDIN_FILENO, err) < 0 || give_up_root((uid_t)broker->config.user, err) < 0)
        return -1;
    broker->connection_log = mmap(NULL, sizeof(struct connection_log), PROT_READ | PROT_WRITE, MAP_SHARED,
                                  broker->config.files.connection_log, 0);
    broker->shared = mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (broker->connection_log == MAP_FAILED || broker->shared == MAP_FAILED)
        return fail_errno(err, "cannot map the connection log");
    broker->shared->job = 1;
    return 0;
}

int main(void)
{
    static struct broker broker = {.config.files.control = -1};
    struct error err;
    signal(SIGPIPE, SIG_IGN);
    if (lseek(STDIN_FILENO, 0, SEEK_CUR) < 0) {
        fputs("runtier-egress is started by runtier for a role with a network; use runtier run\n", stderr);
        return EXIT_CANNOT_RUN;
    }
    if (prepare(&broker, &err) == 0)
        broker_serve(&broker);
    dprintf(broker.config.files.control < 0 ? STDERR_FILENO : broker.config.files.control, "%s", err.message);
    return EXIT_CANNOT_RUN;
}
