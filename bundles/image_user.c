#include "bundles/image_user.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "bundles/host_root.h"
#include "bundles/images/image_files.h"
#include "bundles/images/owners.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/process.h"
#include "runtime/base/text.h"
#include "runtime/base/user.h"

const struct image_user agent_user = {
    .account = {SANDBOX_USER, SANDBOX_HOME, {.uid = SANDBOX_UID, .gid = SANDBOX_GID}},
    .home_mount = SANDBOX_HOME,
    .passwd = SANDBOX_USER ":x:1000:1000\n",
    .group = SANDBOX_USER ":x:1000\n",
};

/* The last entry counts, as in Docker. */
static const char *image_variable(const struct image_record *record, const char *prefix)
{
    for (size_t i = record->env.count; i > 0; i--)
        if (starts_with(record->env.items[i - 1], prefix))
            return record->env.items[i - 1] + strlen(prefix);
    return NULL;
}

static int read_settings(struct image_user *user, struct arena *arena, const struct sandbox_plan *plan,
                         const struct image_record *record, struct error *err)
{
    if (!record->user || !record->workdir)
        return fail(err, ERROR_UNSUPPORTED,
                    "the image %.400s was imported before runtier kept USER and WORKDIR, which `user: image` needs; "
                    "remove it with `runtier image rm`, and import it again",
                    plan->image);
    if (!accounts_find(arena, user->passwd, user->group, record->user, &user->account))
        return fail(err, ERROR_BAD_IMAGE,
                    "the USER of the image %.400s is \"%.200s\", which it does not list; build it again", plan->image,
                    record->user);
    if (strlen(record->workdir) > WORKSPACE_PATH_MAX)
        return fail(err, ERROR_BAD_IMAGE, "the WORKDIR of the image %.400s is longer than the maximum of %d bytes",
                    plan->image, WORKSPACE_PATH_MAX);
    const char *workdir = path_clean(arena, arena_format(arena, "/%s", record->workdir));
    user->workdir = *record->workdir && strcmp(workdir, SANDBOX_WORKSPACE) != 0 ? workdir : NULL;
    return 0;
}

/* Any other account might reach files that the greatest cannot. These two own none: nobody, and an unlisted agent. */
static bool is_within(struct arena *arena, const struct image_user *greatest, const struct account_ids *wanted)
{
    const struct account_ids *own = &greatest->account.ids;
    struct account listed;
    if (own->uid == 0 ||
        (wanted->uid == own->uid && wanted->gid == own->gid && wanted->group_count <= own->group_count))
        return true;
    if (wanted->gid != wanted->uid || wanted->group_count > 1)
        return false;
    return wanted->uid == NOBODY ||
           (wanted->uid == SANDBOX_UID && accounts_find(arena, greatest->passwd, "", "1000", &listed) &&
            strcmp(listed.name, "1000") == 0);
}

static int pick_account(struct image_user *user, struct arena *arena, const struct sandbox_plan *plan,
                        struct error *err)
{
    struct account wanted;
    if (!accounts_find(arena, user->passwd, user->group, plan->user, &wanted))
        return fail(
            err, ERROR_INVALID_REQUEST,
            "user: the /etc/passwd and /etc/group of the image %.400s have no %s; give one of theirs, or a number",
            plan->image, plan->user);
    if (!is_within(arena, user, &wanted.ids))
        return fail(err, ERROR_USER_DENIED,
                    "user: the role %s runs as the image's %.200s, and %s is no lesser account; leave it out, or set "
                    "%suser to root",
                    plan->role->name, user->account.name, plan->user, plan->role->settings.place);
    user->account = wanted;
    return 0;
}

static bool overlaps(const char *one, const char *other)
{
    return path_is_within(one, other) || path_is_within(other, one);
}

static bool can_be_mount_point(const char *path, const struct host_mounts *mounts)
{
    static const char *const taken[] = {SANDBOX_WORKSPACE, SANDBOX_PRIVATE, "/tmp", "/var/tmp", "/dev",
                                        "/proc",           "/sys",          "/etc"};
    bool is_free = path[0] == '/' && !path_workspace_fault(path + 1);
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        is_free = is_free && !overlaps(path, taken[i]);
    for (size_t i = 0; i < mounts->count; i++)
        is_free = is_free && !overlaps(path, mounts->items[i].path);
    return is_free;
}

/* System accounts have homes such as /bin, which must not become theirs. */
static void place_home(struct image_user *user, struct arena *arena, const struct role *role, int root)
{
    const char *home = path_clean(arena, user->account.home);
    struct stat status;
    if (!can_be_mount_point(home, &role->mounts))
        return;
    AUTO_CLOSE int found = root < 0 ? -1 : open_beneath(root, home + 1, O_PATH | O_DIRECTORY, 0);
    bool is_missing = root < 0 || (found < 0 && errno == ENOENT);
    bool is_own = found >= 0 && fstat(found, &status) == 0 && status.st_uid - STORE_FIRST_ID == user->account.ids.uid;
    if (is_missing || is_own || strcmp(home, SANDBOX_HOME) == 0)
        user->home_mount = home;
}

int image_user_choose(struct image_user *user, struct arena *arena, const struct sandbox_plan *plan,
                      const struct image_record *record, int root, struct error *err)
{
    const struct role *role = plan->role;
    *user = agent_user;
    if (role->user == ROLE_USER_AGENT)
        return 0;
    if (user_is_namespaced())
        return fail(err, ERROR_UNSUPPORTED,
                    "without root a sandbox has too few ids for an image's accounts; run as root, or remove %suser",
                    role->settings.place);
    *user = (struct image_user){
        .is_nested = true,
        .passwd = root < 0 ? host_root_generated("etc/passwd") : image_file_read(arena, root, "/etc/passwd"),
        .group = root < 0 ? host_root_generated("etc/group") : image_file_read(arena, root, "/etc/group"),
    };
    if (role->user == ROLE_USER_ROOT || root < 0)
        accounts_find(arena, user->passwd, user->group, role->user == ROLE_USER_ROOT ? "root" : SANDBOX_USER,
                      &user->account);
    else if (read_settings(user, arena, plan, record, err) < 0)
        return -1;
    if (plan->user && pick_account(user, arena, plan, err) < 0)
        return -1;
    user->is_images_own = root >= 0 && user->account.ids.uid == record->uid;
    if (user->is_images_own && image_variable(record, "HOME="))
        user->account.home = image_variable(record, "HOME=");
    place_home(user, arena, role, root);
    return 0;
}

static bool is_sandbox_account(const struct image_user *user, const char *name)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct account_ids *own = &user->account.ids;
    struct account found;
    return accounts_find(&arena, user->passwd, user->group, name, &found) && found.ids.uid == own->uid &&
           found.ids.gid == own->gid && found.ids.group_count == MAX(own->group_count, 1);
}

int image_user_check_job(const struct image_user *user, const struct plan *plan, struct error *err)
{
    const char *wanted = plan->process.user;
    if (!wanted || user->account.ids.uid == 0 || is_sandbox_account(user, wanted))
        return 0;
    return fail(err, ERROR_USER_DENIED,
                "user: the session runs as %.200s, and only in one that runs as root can a job be %s; leave it out, or "
                "create another session",
                user->account.name, wanted);
}

/* Changes a variable that the request has left at its default. A NULL value removes it. */
static void replace_default(struct arena *arena, struct plan *view, const struct plan *plan, const char *name,
                            const char *value)
{
    struct names *env = &view->process.env;
    long original = plan_find_variable(&plan->process, name), index = plan_find_variable(&view->process, name);
    if (original < 0 || (size_t)original >= plan->process.default_env_count)
        return;
    if (value)
        env->items[index] = arena_format(arena, "%s=%.4096s", name, value);
    else
        env->items[index] = env->items[--env->count];
}

struct plan image_user_apply(struct arena *arena, const struct image_user *user, const struct image_record *record,
                             const struct plan *plan)
{
    struct plan view = plan_with_image_env(arena, plan, &record->env);
    if (view.process.user && is_sandbox_account(user, view.process.user))
        view.process.user = NULL;
    if (!user->is_nested)
        return view;
    view.sandbox.user = user->account.name;
    view.process.workdir = user->workdir;
    /* For another account, the init sets these. */
    bool is_other = view.process.user != NULL;
    const char *home = is_other ? NULL : user->account.home;
    replace_default(arena, &view, plan, "HOME", home);
    for (const char *const *name = (const char *const[]){"USER", "LOGNAME", NULL}; *name; name++) {
        const char *stated = user->is_images_own ? image_variable(record, arena_format(arena, "%s=", *name)) : NULL;
        const char *value = stated ? stated : user->account.name;
        replace_default(arena, &view, plan, *name, is_other ? NULL : value);
    }
    if (!image_variable(record, "PATH="))
        replace_default(arena, &view, plan, "PATH",
                        home && home[0] == '/' && home[1] && !strchr(home, ':')
                            ? arena_format(arena, "%.1024s/.local/bin:" SYSTEM_PATH, home)
                            : SYSTEM_PATH);
    return view;
}
