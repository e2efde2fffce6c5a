#include "cmd/init/baseline_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "cmd/init/identity.h"
#include "runtime/base/files.h"
#include "runtime/base/tree_walk.h"

enum {
    ENTRIES_MAX = 100000,
    CHANGES = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE_SELF | IN_DELETE_SELF | IN_CREATE | IN_DELETE | IN_MOVE,
};

struct saved_entry {
    const char *path;
    int watch;
    struct timespec times[2];
    bool is_top, is_inits;
    bool was_used, has_new_entries; /* by the last job */
};

static struct {
    struct arena arena;
    struct saved_entry *entries; /* by their watches */
    size_t count;
    struct names paths; /* sorted */
    int events;
} saved = {.events = -1};

static int compare_watches(const void *left, const void *right)
{
    return ((const struct saved_entry *)left)->watch - ((const struct saved_entry *)right)->watch;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static bool is_saved(const char *directory, const char *name)
{
    AUTO_FREE char *path = xformat("%s/%s", directory, name);
    return bsearch(&path, saved.paths.items, saved.paths.count, sizeof(char *), compare_paths) != NULL;
}

/* A job may have taken away its own right to enter a directory or to change it. */
static int remove_entry(int dir, const char *name)
{
    CLEANUP(tree_walk_free) struct tree_walk walk = {0};
    if (unlinkat(dir, name, 0) == 0)
        return 0;
    if (errno != EISDIR || fchmodat(dir, name, S_IRWXU, 0) < 0 || tree_walk_begin(&walk, dir, name, "") < 0)
        return -1;
    for (enum walk_step step; (step = tree_walk_next(&walk)) != WALK_DONE;) {
        int outcome = -1;
        if (step == WALK_ENTRY && S_ISDIR(walk.status.st_mode))
            outcome = fchmodat(walk.dir, walk.name, S_IRWXU, 0) < 0 ? -1 : tree_walk_enter(&walk);
        else if (step != WALK_FAILED)
            outcome = unlinkat(walk.dir, walk.name, step == WALK_LEFT ? AT_REMOVEDIR : 0);
        if (outcome < 0)
            return -1;
    }
    return unlinkat(dir, name, AT_REMOVEDIR);
}

static int remove_entries(const char *directory, bool spares_saved)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names names;
    if (list_directory(&arena, AT_FDCWD, directory, &names) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (!(spares_saved && is_saved(directory, names.items[i])) &&
            remove_entry(AT_FDCWD, arena_format(&arena, "%s/%s", directory, names.items[i])) < 0)
            return -1;
    return 0;
}

int baseline_files_check_empty(const struct names *directories)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct names names = {0};
    identity_use_job_user();
    for (size_t i = 0; i < directories->count && names.count == 0; i++)
        if (list_directory(&arena, AT_FDCWD, directories->items[i], &names) < 0)
            return errno;
    return names.count ? ENOTEMPTY : 0;
}

int baseline_files_clear(const struct names *directories)
{
    identity_use_job_user();
    for (size_t i = 0; i < directories->count; i++)
        if (remove_entries(directories->items[i], false) < 0)
            return errno;
    return 0;
}

static int save_entry(const char *path, const struct stat *status, bool is_top)
{
    errno = E2BIG;
    int watch =
        saved.count == ENTRIES_MAX ? -1 : inotify_add_watch(saved.events, path, CHANGES | IN_ACCESS | IN_DONT_FOLLOW);
    if (watch < 0)
        return -1;
    path = arena_string(&saved.arena, path);
    names_add(&saved.arena, &saved.paths, path);
    *ARENA_PUSH(&saved.arena, saved.entries, saved.count) =
        (struct saved_entry){.path = path,
                             .watch = watch,
                             .times = {status->st_atim, status->st_mtim},
                             .is_top = is_top,
                             .is_inits = status->st_uid == 0};
    return 0;
}

static int save_directory(const char *path)
{
    CLEANUP(tree_walk_free) struct tree_walk walk = {0};
    struct stat status;
    if (stat(path, &status) < 0 || save_entry(path, &status, true) < 0 ||
        tree_walk_begin(&walk, AT_FDCWD, path, path) < 0)
        return -1;
    for (enum walk_step step; (step = tree_walk_next(&walk)) != WALK_DONE;) {
        if (step == WALK_LEFT)
            continue;
        if (step == WALK_FAILED || save_entry(walk.path.data, &walk.status, false) < 0 ||
            (S_ISDIR(walk.status.st_mode) && tree_walk_enter(&walk) < 0))
            return -1;
    }
    return 0;
}

static alignas(struct inotify_event) char event_bytes[16384];

static void drop_events(void)
{
    while (read(saved.events, event_bytes, sizeof(event_bytes)) > 0)
        continue;
}

int baseline_files_save(const struct names *directories)
{
    identity_use_job_user();
    arena_free(&saved.arena);
    /* The descriptor stays, since closing one makes Linux wait for several milliseconds. */
    saved = (__typeof__(saved)){.events = saved.events < 0 ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC) : saved.events};
    for (size_t i = 0; i < directories->count; i++)
        if (saved.events < 0 || save_directory(directories->items[i]) < 0)
            return errno;
    if (saved.count)
        qsort(saved.entries, saved.count, sizeof(*saved.entries), compare_watches);
    names_sort(&saved.paths);
    drop_events();
    return 0;
}

/* Returns the errno for baseline_files_restore. */
static int take_event(const struct inotify_event *event)
{
    struct saved_entry *entry = bsearch(&(struct saved_entry){.watch = event->wd}, saved.entries, saved.count,
                                        sizeof(*saved.entries), compare_watches);
    /* After an overflow, nothing is known of any entry. */
    if (!entry)
        return EPERM;
    entry->was_used = true;
    if (!(event->mask & CHANGES))
        return 0;
    if (event->len == 0 || !event->name[0])
        return entry->is_top ? EPERM : ESTALE;
    entry->has_new_entries = true;
    return is_saved(entry->path, event->name) ? ESTALE : 0;
}

static int take_events(void)
{
    int verdict = 0;
    ssize_t got;
    while ((got = read(saved.events, event_bytes, sizeof(event_bytes))) > 0) {
        for (const char *at = event_bytes; at < event_bytes + got;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            int cause = take_event(event);
            if (cause == EPERM)
                return cause;
            verdict = cause ? cause : verdict;
            at += sizeof(*event) + event->len;
        }
    }
    return got < 0 && errno != EAGAIN ? errno : verdict;
}

static int restore_entry(struct saved_entry *entry)
{
    identity_use_job_user();
    if (entry->has_new_entries && remove_entries(entry->path, true) < 0)
        return -1;
    entry->was_used = entry->has_new_entries = false;
    if (entry->is_inits)
        identity_use_own();
    /* An image's file may belong to somebody else, and then the job could not choose its times either. */
    return utimensat(AT_FDCWD, entry->path, entry->times, AT_SYMLINK_NOFOLLOW) < 0 && errno != EPERM ? -1 : 0;
}

int baseline_files_restore(void)
{
    int cause = saved.count ? take_events() : EINVAL;
    for (size_t i = 0; !cause && i < saved.count; i++)
        if (saved.entries[i].was_used && restore_entry(&saved.entries[i]) < 0)
            cause = errno;
    if (!cause)
        drop_events();
    return cause;
}
