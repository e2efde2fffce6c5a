#include "cmd/init/identity.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cmd/init/init.h"

#define CAPABILITY(name) (1U << CAP_##name)

enum {
    FOR_ANY_JOB = CAPABILITY(SETUID) | CAPABILITY(SETGID) | CAPABILITY(KILL),
    OVER_FILES = CAPABILITY(DAC_OVERRIDE) | CAPABILITY(FOWNER),
    /* The last is for reading the marks of jobs' processes. */
    FOR_NESTED_JOBS = FOR_ANY_JOB | OVER_FILES | CAPABILITY(SYS_RESOURCE),
    /* Docker's defaults, less those whose system calls the filter denies or that would have no effect. */
    OF_JOB_ROOT = FOR_ANY_JOB | OVER_FILES | CAPABILITY(CHOWN) | CAPABILITY(FSETID) | CAPABILITY(SETPCAP),
};

static struct {
    struct account_ids account;
    bool is_nested;
    uint32_t permitted;
    uint32_t uid, gid; /* effective; 0 while the init acts as itself */
    bool has_power_over_files;
} identity;

static int set_capabilities(uint32_t effective, uint32_t permitted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{.effective = effective, .permitted = permitted}};
    return (int)syscall(SYS_capset, &header, sets);
}

/* A kernel refuses the number of a capability that it does not know. */
static int drop_from_bounding_set(uint64_t dropped)
{
    for (int number = 0; number < 64; number++)
        if ((dropped >> number & 1) && prctl(PR_CAPBSET_DROP, number, 0, 0, 0) < 0)
            return errno == EINVAL && number > CAP_SETFCAP ? 0 : -1;
    return 0;
}

void identity_drop_privileges(const struct account_ids *account, bool is_in_pod)
{
    gid_t groups[ACCOUNT_GROUPS_MAX];
    identity.account = account ? *account : agent_account.ids;
    identity.is_nested = account != NULL;
    identity.permitted = account ? FOR_NESTED_JOBS : FOR_ANY_JOB;
    /* For DNS. In a Pod, the setting that would open the low ports to everyone is read-only. */
    if (is_in_pod)
        identity.permitted |= CAPABILITY(NET_BIND_SERVICE);
    for (size_t i = 0; i < identity.account.group_count; i++)
        groups[i] = id_outside_job(identity.account.groups[i]);

    uint64_t bounding = identity.permitted | CAPABILITY(SETPCAP) | (account ? CAPABILITY(SYS_ADMIN) : 0);
    /* A Pod's init has just made its user namespace, and so has every capability there. */
    if (drop_from_bounding_set(is_in_pod ? UINT64_MAX : bounding) < 0)
        init_fail("the init cannot empty its bounding set: %s", strerror(errno));
    if (set_capabilities(identity.permitted, identity.permitted) < 0 ||
        setgroups(identity.account.group_count, groups) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        init_fail("the init cannot drop its privileges: %s", strerror(errno));
}

const struct account_ids *identity_account(void)
{
    return &identity.account;
}

bool identity_is_nested(void)
{
    return identity.is_nested;
}

bool identity_is_root(void)
{
    return identity.is_nested && identity.account.uid == 0;
}

static void act_as(const struct account_ids *owner, bool has_power_over_files)
{
    uint32_t uid = id_outside_job(owner->uid), gid = id_outside_job(owner->gid);
    if (identity.uid == uid && identity.gid == gid && identity.has_power_over_files == has_power_over_files)
        return;
    identity_use_own();
    /* The other two are for writing the namespace's id maps. */
    const uint32_t power = OVER_FILES | CAPABILITY(SETUID) | CAPABILITY(SETGID);
    if (setegid(gid) < 0 || seteuid(uid) < 0 ||
        (has_power_over_files && set_capabilities(power, identity.permitted) < 0))
        init_fail("the init cannot act as the job's user: %s", strerror(errno));
    identity.uid = uid;
    identity.gid = gid;
    identity.has_power_over_files = has_power_over_files;
}

void identity_use_job_user(void)
{
    identity_use_job_user_for(NULL);
}

void identity_use_job_user_for(const struct account_ids *owner)
{
    act_as(owner ? owner : &identity.account, identity_is_root());
}

void identity_use_job_root(void)
{
    act_as(&(struct account_ids){0}, true);
}

void identity_use_own(void)
{
    if (identity.uid && (seteuid(0) < 0 || setegid(0) < 0))
        init_fail("the init cannot resume its own user: %s", strerror(errno));
    identity.uid = identity.gid = 0;
}

int identity_become(const struct account_ids *account)
{
    /* A process enters a user namespace with every capability, and loses none of them by changing its ids there. */
    uint32_t kept = account->uid == 0 ? OF_JOB_ROOT : 0;
    if (identity.is_nested &&
        (drop_from_bounding_set(~(uint64_t)kept) < 0 || setgroups(account->group_count, account->groups) < 0))
        return -1;
    if (setresgid(account->gid, account->gid, account->gid) < 0 ||
        setresuid(account->uid, account->uid, account->uid) < 0)
        return -1;
    return identity.is_nested ? set_capabilities(kept, kept) : 0;
}
