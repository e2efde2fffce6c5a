/*
 * Running a request with a key once. Its result is kept in a file, under a directory that this server holds locked, so
 * that the monitor's memory does not grow with results and a later server can clear what a crash left.
 */
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/serve/monitor.h"
#include "runtime/base/files.h"
#include "runtime/serving/reply.h"
#include "runtime/serving/results.h"

enum { KEYS_PER_CALLER = 100000 };
#define KEPT_BYTES_PER_CALLER (UINT64_C(4) << 30)

struct kept_key {
    struct kept_key *next; /* to expire */
    struct account *account;
    struct digest name, request;
    char id[RANDOM_ID_LENGTH + 1];
    enum http_status status; /* 0 while it runs */
    uint64_t bytes;
    int64_t expires;
    struct task *retries;
};

struct key_store {
    struct results_directory directory;
    void *index;
    struct kept_key *oldest, *newest;
};

static int compare_keys(const void *left, const void *right)
{
    const struct kept_key *a = left, *b = right;
    int order = strcmp(a->name.hex, b->name.hex);
    return order ? order : strcmp(a->account->name, b->account->name);
}

int keys_open(struct monitor *monitor, struct error *err)
{
    monitor->keys = xcalloc(1, sizeof(*monitor->keys));
    return results_directory_make(&monitor->keys->directory, &monitor->engine.state, err);
}

void keys_close(struct monitor *monitor)
{
    if (monitor->keys) {
        results_directory_remove(&monitor->keys->directory);
        tdestroy(monitor->keys->index, free);
    }
    free(monitor->keys);
}

static void forget(struct key_store *store, struct kept_key *key)
{
    unlinkat(store->directory.fd, key->id, 0);
    tdelete(key, &store->index, compare_keys);
    key->account->keys--;
    key->account->kept_bytes -= key->bytes;
    free(key);
}

static void answer_retry(struct monitor *monitor, struct task *task, const struct kept_key *key)
{
    static const struct error unkept = {ERROR_SYSTEM, "the request ran, but its result could not be kept; check the "
                                                      "space in the server's state directory"};
    AUTO_BUFFER struct buffer first = {0};
    AUTO_CLOSE int file = key->bytes ? openat(monitor->keys->directory.fd, key->id, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) {
        task_refuse(monitor, task, &unkept);
        return;
    }
    bool streams = task->order.call.streaming && key->status == HTTP_OK;
    if (streams)
        append_started_event(&first, key->id);
    struct piece piece = {key->status, streams ? CONTENT_NDJSON : CONTENT_JSON, true, first.length + key->bytes};
    piece_send(task->reply.fd, piece, first.data, first.length, file);
    metrics_count_reply(monitor, key->status);
    task_free(monitor, task);
}

static void drop_retry(struct monitor *monitor, struct watch *reply)
{
    struct task *task = OWNER_OF(reply, struct task, reply);
    LIST_REMOVE(task->key->retries, task);
    task->account->waiting--;
    task_free(monitor, task);
}

static void take_retry(struct monitor *monitor, struct task *task, struct kept_key *key)
{
    if (key->status) {
        answer_retry(monitor, task, key);
    } else if (task->account->waiting > monitor->policy->server.queue) {
        task_refuse(monitor, task, &(struct error){ERROR_BUSY, "that key's run goes on, and your queue is full"});
    } else {
        close_fd(&task->body);
        task->key = key;
        task->session = NULL; /* which may be freed before the run ends */
        task->next = key->retries;
        key->retries = task;
        task->account->waiting++;
        task->reply.handle = drop_retry;
        watch_add(monitor, &task->reply, 0);
    }
}

bool key_claim(struct monitor *monitor, struct task *task, const struct digest *name)
{
    struct account *account = task->account;
    AUTO_FREE char *request = xformat("%s %s", task->order.call.digest.hex, task->session ? task->session->id : "");
    struct kept_key wanted = {.account = account, .name = *name, .request = digest_of(request, strlen(request))};
    struct kept_key **found = tfind(&wanted, &monitor->keys->index, compare_keys);
    if (found && strcmp((*found)->request.hex, wanted.request.hex) != 0) {
        task_refuse(monitor, task,
                    &(struct error){ERROR_CONFLICT, "key: you used it for a different request; choose another"});
    } else if (found) {
        take_retry(monitor, task, *found);
    } else if (account->keys >= KEYS_PER_CALLER || account->kept_bytes >= KEPT_BYTES_PER_CALLER) {
        /* Forgetting a key early would let its request run twice. */
        task_refuse(monitor, task,
                    &(struct error){ERROR_BUSY, "key: too many of your results are being kept; try again later"});
    } else {
        task->key = xcalloc(1, sizeof(*task->key));
        *task->key = wanted;
        memcpy(task->key->id, task->order.id, sizeof(wanted.id));
        if (!tsearch(task->key, &monitor->keys->index, compare_keys))
            abort();
        account->keys++;
        return true;
    }
    return false;
}

int key_open_result(struct monitor *monitor, const struct task *task, struct error *err)
{
    int file = openat(monitor->keys->directory.fd, task->key->id, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return file < 0 ? fail_errno(err, "cannot keep the result in the server's state directory") : file;
}

static enum http_status keep_error(struct monitor *monitor, const struct task *task, const struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    CLEANUP(result_free) struct result result = {0};
    struct error ignored;
    AUTO_CLOSE int file = key_open_result(monitor, task, &ignored);
    memcpy(result.id, task->key->id, sizeof(result.id));
    result_fail(&result, err);
    result_append(&text, &result);
    results_write(file, &text);
    return http_status_of(&result);
}

void key_settle(struct monitor *monitor, struct task *task, enum http_status status, bool ran, const struct error *err)
{
    struct key_store *store = monitor->keys;
    struct kept_key *key = task->key;
    struct stat file;
    if (!key)
        return;
    key->status = status ? status : keep_error(monitor, task, err);
    key->bytes = fstatat(store->directory.fd, key->id, &file, 0) == 0 ? (uint64_t)file.st_size : 0;
    key->account->kept_bytes += key->bytes;
    task->key = NULL;
    while (key->retries) {
        struct task *retry = key->retries;
        key->retries = retry->next;
        retry->key = NULL;
        retry->account->waiting--;
        answer_retry(monitor, retry, key);
    }
    /* What never reached a sandbox may be tried again. */
    if (!ran) {
        forget(store, key);
        return;
    }
    key->expires = clock_now() + (int64_t)monitor->policy->server.keep_results_ms * MILLISECOND;
    *(store->oldest ? &store->newest->next : &store->oldest) = key;
    store->newest = key;
}

int64_t keys_tend(struct monitor *monitor)
{
    struct key_store *store = monitor->keys;
    while (store->oldest && clock_now() >= store->oldest->expires) {
        struct kept_key *key = store->oldest;
        store->oldest = key->next;
        forget(store, key);
    }
    return store->oldest ? store->oldest->expires : NEVER;
}
