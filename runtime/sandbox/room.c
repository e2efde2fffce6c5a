#include "runtime/sandbox/room.h"

#include <sys/param.h>

#include "runtime/base/path.h"

enum {
    /* Enough memory is left for a job that removes files. Small transfers may use half of it. */
    RESERVE_MAX_BYTES = 32 << 20,
    SMALL_BYTES = 64 << 10,
    /* Roughly what a kernel spends on a name and its inode. A link with a long target takes a page as well. */
    ENTRY_BYTES = 2 << 10,
    SHORT_LINK_BYTES = 127,
    LONG_LINK_BYTES = 4 << 10,
};

uint64_t sandbox_room(struct sandbox *sandbox)
{
    uint64_t limit = sandbox->memory_limit;
    uint64_t unused = limit - MIN(limit, sandbox_memory_held(sandbox));
    uint64_t reserve = MIN(limit / 8, RESERVE_MAX_BYTES);
    return MAX(unused - MIN(unused, reserve), unused > reserve / 2 ? SMALL_BYTES : 0);
}

bool sandbox_keeps_in_memory(const struct sandbox *sandbox, const char *path)
{
    for (const char *const *top = KEYS("/tmp", "/var/tmp", "/dev"); *top; top++)
        if (path_is_within(path, *top))
            return true;
    return !sandbox->has_volume;
}

int sandbox_check_room(struct sandbox *sandbox, const struct process_plan *plan, struct error *err)
{
    struct process_plan in_memory = *plan;
    if (sandbox->has_volume)
        in_memory.file_count = plan->code_is_outside;
    plan = &in_memory;
    uint64_t needed = plan_file_bytes(plan);
    /* Short code is always let in, so that a job can make room. It is removed again, and so cannot add up. */
    if (plan->file_count == 0 || (plan->file_count == 1 && plan->code_is_outside && needed <= SMALL_BYTES))
        return 0;
    for (size_t i = 0; i < plan->file_count; i++) {
        const struct input_file *file = &plan->files[i];
        needed += ENTRY_BYTES;
        needed += file->type == FILE_LINK && file->contents.length > SHORT_LINK_BYTES ? LONG_LINK_BYTES : 0;
    }
    uint64_t room = sandbox_room(sandbox);
    if (needed <= room)
        return 0;
    sandbox_explain_lack_of_room(room, err);
    return -1;
}

void sandbox_explain_lack_of_room(uint64_t room, struct error *err)
{
    error_set(
        err, ERROR_CONFLICT,
        "files there count as memory, and beside what the session holds there is room for only %s; remove files or "
        "variables, or create a session with more memory",
        LIMIT_TEXT(LIMIT_MEMORY, room / 1024 * 1024));
}
