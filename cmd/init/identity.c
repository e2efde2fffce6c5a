#include "cmd/init/identity.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cmd/init/init.h"

static bool is_job_user;

void identity_drop_privileges(void)
{
    static const int granted[] = {CAP_SETUID, CAP_SETGID, CAP_KILL, CAP_SETPCAP};
    const uint32_t kept = 1U << CAP_SETUID | 1U << CAP_SETGID | 1U << CAP_KILL;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{.effective = kept, .permitted = kept}};

    for (size_t i = 0; i < COUNT_OF(granted); i++)
        if (prctl(PR_CAPBSET_DROP, granted[i], 0, 0, 0) < 0)
            init_fail("the init cannot empty its bounding set: %s", strerror(errno));
    if (syscall(SYS_capset, &header, sets) < 0 || setgroups(0, NULL) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        init_fail("the init cannot drop its privileges: %s", strerror(errno));
}

void identity_use_job_user(void)
{
    if (!is_job_user && (setegid(SANDBOX_GID) < 0 || seteuid(SANDBOX_UID) < 0))
        init_fail("the init cannot act as the job's user: %s", strerror(errno));
    is_job_user = true;
}

void identity_use_own(void)
{
    if (is_job_user && (seteuid(0) < 0 || setegid(0) < 0))
        init_fail("the init cannot resume its own user: %s", strerror(errno));
    is_job_user = false;
}
