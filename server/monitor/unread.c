#include "server/monitor/unread.h"

#include <stdlib.h>

#include "server/monitor/list.h"
#include "server/monitor/watch.h"

struct unread_reply {
    struct unread_reply *next;
    struct watch receipt;
    struct admission_share *share;
    uint64_t bytes;
};

static struct unread_reply *replies;

static void forget(struct watch *receipt)
{
    struct unread_reply *reply = OWNER_OF(receipt, struct unread_reply, receipt);
    reply->share->unread_replies--;
    reply->share->unread_bytes -= reply->bytes;
    LIST_REMOVE(replies, reply);
    watch_close(receipt);
    free(reply);
}

void unread_add(struct admission_share *share, int receipt, uint64_t bytes)
{
    struct unread_reply *reply = xcalloc(1, sizeof(*reply));
    *reply = (struct unread_reply){
        .next = replies, .receipt = {.fd = receipt, .handle = forget}, .share = share, .bytes = bytes};
    replies = reply;
    share->unread_replies++;
    share->unread_bytes += bytes;
    if (watch_add(&reply->receipt, 0) < 0)
        forget(&reply->receipt);
}

bool unread_any(void)
{
    return replies != NULL;
}
