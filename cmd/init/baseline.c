#include "cmd/init/baseline.h"

#include <errno.h>
#include <string.h>

#include "cmd/init/baseline_files.h"
#include "cmd/init/code.h"
#include "cmd/init/identity.h"
#include "cmd/init/leftovers.h"
#include "cmd/init/tree_export.h"

static int restore(void)
{
    code_remove_links();
    return leftovers_exist() ? EBUSY : baseline_files_restore();
}

/* Returns an errno. */
static int carry_out(enum baseline_action action, const struct names *paths)
{
    struct stat status;
    switch (action) {
    case BASELINE_BEGIN:
        leftovers_begin();
        return baseline_files_check_empty(paths);
    case BASELINE_CLEAR:
        return baseline_files_clear(paths);
    case BASELINE_SAVE:
        return leftovers_save() < 0 ? errno : baseline_files_save(paths);
    case BASELINE_RESTORE:
        return restore();
    case BASELINE_FIND:
        identity_use_job_user();
        return lstat(paths->items[0], &status) < 0 ? errno : 0;
    default:
        return EINVAL;
    }
}

struct operation *baseline_open(const struct frame *frame)
{
    CLEANUP(arena_free) struct arena arena = {0};
    enum baseline_action action = FRAME_HEAD(frame, struct wire_number).value;
    struct names paths = {0};
    char *text = init_take_text(&arena, frame);
    do
        names_add(&arena, &paths, strsep(&text, "\n"));
    while (text);
    if (action == BASELINE_EXPORT)
        return tree_export_open(frame->channel, paths.items[0]);
    int cause = carry_out(action, &paths);
    identity_use_own();
    link_close(&init.link, frame->channel, cause, NULL);
    return NULL;
}
