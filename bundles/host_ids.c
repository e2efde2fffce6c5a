#include "bundles/host_ids.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "runtime/base/digest.h"
#include "runtime/base/files.h"
#include "runtime/base/user.h"
#include "runtime/wire/layout.h"

static uint32_t block_count(void)
{
    return user_is_namespaced() ? ROOTLESS_ID_BLOCKS : HOST_ID_BLOCKS;
}

uint32_t host_ids_per_block(void)
{
    return user_is_namespaced() ? ROOTLESS_IDS_PER_BLOCK : SANDBOX_ID_COUNT;
}

uint32_t random_host_id_block(void)
{
    char id[RANDOM_ID_LENGTH + 1];
    random_id(id);
    return (uint32_t)(strtoul(id + RANDOM_ID_LENGTH - 8, NULL, 16) % block_count());
}

uint32_t broker_host_id(uint32_t first_host_id)
{
    return HOST_IDS_FIRST - HOST_ID_BLOCKS + (first_host_id - HOST_IDS_FIRST) / SANDBOX_ID_COUNT;
}

/* The kernel counts pipes, keys and more by user, so two sandboxes with the same ids could starve each other. */
int host_ids_take(const struct state *state, uint32_t *first_id, struct error *err)
{
    AUTO_CLOSE int lock = openat(state->fd, "ids.lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    uint32_t first = random_host_id_block();
    for (uint32_t i = 0; lock >= 0 && i < block_count(); i++) {
        uint32_t block = (first + i) % block_count();
        struct flock claim = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = block, .l_len = 1};
        *first_id = HOST_IDS_FIRST + block * SANDBOX_ID_COUNT;
        if (fcntl(lock, F_OFD_SETLK, &claim) == 0)
            return take_fd(&lock);
    }
    if (errno == EAGAIN)
        return fail(err, ERROR_SYSTEM, "the maximum of %u sandboxes is running; try again later", block_count());
    return fail_errno(err, "cannot lock %.300s/ids.lock", state->path);
}
