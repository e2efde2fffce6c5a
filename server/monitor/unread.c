/*
 * Replies that their clients are still reading. Each has a process and its files on disk, but no slot. A caller who has
 * too many starts no more jobs until it has read some, so that it holds up only itself.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/statvfs.h>

#include "server/monitor/monitor.h"

enum { REPLIES_PER_CALLER = 128 };
#define BYTES_PER_CALLER (UINT64_C(4) << 30)

struct unread_reply {
    struct unread_reply *next;
    struct watch sender; /* closed when the process that sends it has ended */
    struct account *account;
    uint64_t bytes;
};

static void forget(struct monitor *monitor, struct watch *sender)
{
    struct unread_reply *reply = OWNER_OF(sender, struct unread_reply, sender);
    reply->account->unread_replies--;
    reply->account->unread_bytes -= reply->bytes;
    LIST_REMOVE(monitor->unread, reply);
    watch_close(monitor, sender);
    free(reply);
}

void unread_add(struct monitor *monitor, struct account *account, int sender, uint64_t bytes)
{
    struct unread_reply *reply = xcalloc(1, sizeof(*reply));
    *reply = (struct unread_reply){monitor->unread, {sender, forget}, account, bytes};
    monitor->unread = reply;
    account->unread_replies++;
    account->unread_bytes += bytes;
    watch_add(monitor, &reply->sender, EPOLLIN);
}

bool unread_holds_up(const struct monitor *monitor, const struct account *account)
{
    struct statvfs disk;
    if (account->unread_replies >= REPLIES_PER_CALLER || account->unread_bytes >= BYTES_PER_CALLER)
        return true;
    /* It leaves as much of the disk to the others as it takes. */
    return account->unread_replies && fstatvfs(monitor->engine.state.fd, &disk) == 0 && disk.f_blocks &&
           account->unread_bytes > disk.f_bavail * disk.f_frsize;
}
