/*
 * Running a request with a key once. The records on disk decide, since they outlast this server and another may be
 * using them, as during a restart. The index in memory only counts what each caller holds, and says when it expires.
 */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/files.h"
#include "server/keys/key_directory.h"
#include "server/monitor/monitor.h"
#include "server/protocol/status_label.h"

/* A sweep walks the whole index, so sweeps are spaced out. Each takes a bounded number of keys off the disk. */
enum { SWEEP_INTERVAL_MS = 1000, SWEEP_KEYS_MAX = 256 };
#define LOCK_POLL_INTERVAL (50 * MILLISECOND)

struct kept_key {
    struct digest name;
    struct account *account;
    uint64_t bytes;
    int64_t review_at_ms; /* since the epoch; NEVER while it has a task */

    /* Only while this server has its request, waiting or running. */
    struct queued_request *request, *retries;
    int record;
};

struct key_store {
    struct key_directory directory;
    void *index;
    int64_t sweep_at_ms;
};

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const struct kept_key *)left)->name.hex, ((const struct kept_key *)right)->name.hex);
}

static struct kept_key *find(const struct key_store *store, const struct digest *name)
{
    struct kept_key **found = tfind(&(struct kept_key){.name = *name}, &store->index, compare_keys);
    return found ? *found : NULL;
}

/* NULL, with errno, if the account's usage cannot be counted. */
static struct kept_key *find_or_add(struct key_store *store, const struct digest *name, struct account *account)
{
    struct kept_key *key = find(store, name);
    if (key)
        return key;
    if (!account->kept && !(account->kept = kept_usage_create(&account->kept_fd)))
        return NULL;
    key = xcalloc(1, sizeof(*key));
    *key = (struct kept_key){.name = *name, .account = account, .review_at_ms = NEVER, .record = -1};
    if (!tsearch(key, &store->index, compare_keys))
        abort();
    account->kept->keys++;
    return key;
}

static void set_bytes(struct kept_key *key, uint64_t bytes)
{
    key->account->kept->bytes += bytes - key->bytes;
    key->bytes = bytes;
}

static void forget(struct key_store *store, struct kept_key *key)
{
    tdelete(key, &store->index, compare_keys);
    set_bytes(key, 0);
    key->account->kept->keys--;
    free(key);
}

static void review_at(struct key_store *store, struct kept_key *key, int64_t when_ms)
{
    key->review_at_ms = when_ms;
    store->sweep_at_ms = MIN(store->sweep_at_ms, when_ms);
}

/* Makes the index agree with a record whose run this server does not have. */
static void index_record(void *context, const struct key_record *record, bool is_locked)
{
    struct monitor *monitor = context;
    struct key_store *store = monitor->keys;
    struct kept_key *key = find(store, &record->name);
    if (!record->caller[0] || (record->state == KEY_UNUSED && !is_locked)) {
        if (key)
            forget(store, key);
    } else if ((key = find_or_add(store, &record->name, account_of(monitor, record->caller)))) {
        set_bytes(key, record->result_bytes);
        review_at(store, key, is_locked ? clock_epoch_ms() + SWEEP_INTERVAL_MS : record->expires_ms);
    }
}

int keys_open(struct monitor *monitor, struct error *err)
{
    struct key_store *store = monitor->keys = xcalloc(1, sizeof(*monitor->keys));
    store->sweep_at_ms = NEVER;
    if (key_directory_open(&store->directory, &monitor->engine.state, monitor->options->is_private, err) < 0)
        return -1;
    return key_directory_sweep(store->directory.fd, index_record, monitor, &(size_t){0}, err);
}

void keys_close(struct monitor *monitor)
{
    if (monitor->keys) {
        key_directory_close(&monitor->keys->directory);
        tdestroy(monitor->keys->index, free);
    }
    free(monitor->keys);
}

/* Unlike task_refuse, this gives the id of the key's run, by which the audit log has it. */
static void answer_with_error(struct monitor *monitor, struct queued_request *request, const char *run_id,
                              const struct error *err)
{
    event_send_error(request->reply.fd, run_id, err);
    metrics_count_reply(monitor, status_label(err->code));
    log_request(request, err->code, NULL, err);
    queue_free(monitor, request);
}

static void answer_retry(struct monitor *monitor, struct queued_request *request, const struct key_record *record)
{
    AUTO_CLOSE int file = kept_result_open(monitor->keys->directory.fd, record);
    if (file < 0) {
        struct error err;
        key_record_explain(record, &err);
        answer_with_error(monitor, request, record->run_id[0] ? record->run_id : request->command.id, &err);
        return;
    }
    const struct spool result = spool_on_file(file, record->result_bytes);
    event_send(request->reply.fd,
               &(struct outgoing_event){
                   .kind = record->version == KEY_RECORD_VERSION_WITH_TEXT ? EVENT_KEPT_JSON : EVENT_KEPT_RESULT,
                   .number = record->status_label,
                   .run_id = record->run_id,
                   .payload = spool_whole(&result),
               });
    metrics_count_reply(monitor, record->status_label);
    queue_free(monitor, request);
}

static void drop_retry(struct monitor *monitor, struct watch *reply)
{
    struct queued_request *request = OWNER_OF(reply, struct queued_request, reply);
    LIST_REMOVE(request->key->retries, request);
    request->account->waiting--;
    queue_free(monitor, request);
}

static void await_run(struct monitor *monitor, struct queued_request *request, struct kept_key *key)
{
    if (request->account->waiting > monitor->policy->server.queue) {
        queue_refuse(monitor, request, &(struct error){ERROR_BUSY, "that key's run goes on, and your queue is full"});
        return;
    }
    close_fd(&request->body);
    request->key = key;
    request->session = NULL; /* which may be freed before the run ends */
    request->next = key->retries;
    key->retries = request;
    request->account->waiting++;
    request->reply.handle = drop_retry;
    watch_add(monitor, &request->reply, 0);
}

static struct digest request_digest(const struct queued_request *request)
{
    AUTO_FREE char *text =
        xformat("%s %s", request->command.message.digest.hex, request->session ? request->session->id : "");
    return digest_of(text, strlen(text));
}

/* Refuses the task unless it is the request that the record is for. */
static bool check_same_request(struct monitor *monitor, struct queued_request *request, const struct key_record *record)
{
    if (!record->request.hex[0] || strcmp(record->request.hex, request_digest(request).hex) == 0)
        return true;
    queue_refuse(
        monitor, request,
        &(struct error){ERROR_CONFLICT, "key: you used it for a different request or session; choose another"});
    return false;
}

static int cannot_record(struct error *err)
{
    return fail_errno(err, "key: cannot record it in the server's state directory, so the job did not run");
}

/* Gives an unused key to the task, along with the record's lock. */
static int reserve(struct monitor *monitor, struct queued_request *request, const struct digest *name, int *fd,
                   struct error *err)
{
    struct key_store *store = monitor->keys;
    struct key_record record = {.state = KEY_UNUSED,
                                .keep_ms = (int64_t)monitor->policy->server.keep_results_ms,
                                .name = *name,
                                .request = request_digest(request)};
    memcpy(record.caller, request->account->name, sizeof(record.caller));
    memcpy(record.run_id, request->command.id, sizeof(record.run_id));
    struct kept_key *key = find_or_add(store, name, request->account);
    if (!key)
        return cannot_record(err);
    /* Forgetting an older key to make room would let its request run twice. */
    if (kept_usage_check(request->account->kept, store->directory.fd, err) < 0 ||
        (key_record_write(*fd, &record) < 0 && cannot_record(err) < 0)) {
        forget(store, key);
        return -1;
    }
    key->request = request;
    key->record = take_fd(fd);
    request->key = key;
    request->account->unsettled_keys++;
    return 0;
}

bool key_claim(struct monitor *monitor, struct queued_request *request, const struct digest *name)
{
    int dir = monitor->keys->directory.fd;
    struct kept_key *key = find(monitor->keys, name);
    struct key_record record;
    struct error err;
    if (key && key->request) {
        key_record_read(key->record, &record);
        if (check_same_request(monitor, request, &record))
            await_run(monitor, request, key);
        return false;
    }
    int fd = key_record_lock(dir, name, &record);
    if (fd < 0 && errno == EWOULDBLOCK) {
        request->awaited_key = *name;
        return true;
    }
    if (fd < 0) {
        (void)cannot_record(&err);
        queue_refuse(monitor, request, &err);
        return false;
    }
    index_record(monitor, &record, false);
    if (record.state == KEY_UNUSED && reserve(monitor, request, name, &fd, &err) == 0)
        return true;
    if (record.state == KEY_UNUSED)
        queue_refuse(monitor, request, &err);
    else if (check_same_request(monitor, request, &record))
        answer_retry(monitor, request, &record);
    key_record_unlock(dir, &fd, &record);
    return false;
}

void key_descriptors(const struct monitor *monitor, const struct queued_request *request, int fds[KEPT_FD_COUNT])
{
    fds[KEPT_FD_DIRECTORY] = monitor->keys->directory.fd;
    fds[KEPT_FD_RECORD] = request->key->record;
    fds[KEPT_FD_USAGE] = request->account->kept_fd;
}

void key_settle(struct monitor *monitor, struct queued_request *request, const struct error *err)
{
    static const struct error cancelled = {ERROR_CANCELLED, "cancelled"};
    struct kept_key *key = request->key;
    struct account *account = request->account;
    struct key_record record;
    if (!key)
        return;
    int dir = monitor->keys->directory.fd;
    key_record_refresh(dir, key->record, &key->name, &record);
    key->request = NULL;
    request->key = NULL;
    while (key->retries) {
        struct queued_request *retry = key->retries;
        key->retries = retry->next;
        retry->key = NULL;
        account->waiting--;
        if (record.state == KEY_UNUSED)
            answer_with_error(monitor, retry, request->command.id, err->code != ERROR_NONE ? err : &cancelled);
        else
            answer_retry(monitor, retry, &record);
    }
    key_record_unlock(dir, &key->record, &record);
    index_record(monitor, &record, false);
    account->kept->writing -= record.result_bytes;
    /* A worker that was killed leaves what it had written counted. */
    if (--account->unsettled_keys == 0)
        account->kept->writing = account->kept->unwritten = 0;
}

struct queued_request *key_find_request(struct monitor *monitor, const struct account *account, const char *text,
                                        struct error *err)
{
    struct digest name = key_name(account->name, text);
    struct kept_key *key = find(monitor->keys, &name);
    if (key && key->request)
        return key->request;
    if (key_record_is_locked(monitor->keys->directory.fd, &name, &(struct key_record){0}))
        error_set(err, ERROR_SERVER_UNAVAILABLE,
                  "another server with the same state directory has that key's run, and this one cannot cancel it");
    else
        error_set(err, ERROR_NOT_FOUND, "you have no run with that key; it may have ended");
    return NULL;
}

struct sweep {
    int64_t now_ms, next_ms;
    struct kept_key *due[SWEEP_KEYS_MAX];
    size_t count;
};

static void collect_due(const void *node, VISIT visit, void *context)
{
    struct kept_key *key = *(struct kept_key *const *)node;
    struct sweep *sweep = context;
    if (visit != postorder && visit != leaf)
        return;
    if (key->review_at_ms <= sweep->now_ms && sweep->count < SWEEP_KEYS_MAX)
        sweep->due[sweep->count++] = key;
    else
        sweep->next_ms = MIN(sweep->next_ms, key->review_at_ms);
}

static void sweep_expired(struct monitor *monitor)
{
    struct key_store *store = monitor->keys;
    struct sweep sweep = {.now_ms = clock_epoch_ms(), .next_ms = NEVER};
    int64_t later_ms = sweep.now_ms + SWEEP_INTERVAL_MS;
    twalk_r(store->index, collect_due, &sweep);
    store->sweep_at_ms = sweep.count == SWEEP_KEYS_MAX ? sweep.now_ms : MAX(sweep.next_ms, later_ms);
    for (size_t i = 0; i < sweep.count; i++) {
        struct key_record record;
        int fd = key_record_lock(store->directory.fd, &sweep.due[i]->name, &record);
        if (fd < 0) {
            review_at(store, sweep.due[i], later_ms);
            continue;
        }
        key_record_unlock(store->directory.fd, &fd, &record);
        index_record(monitor, &record, false);
    }
}

/* Claims again for each task whose key another process has let go. Returns when to look again. */
static int64_t resume_waiting(struct monitor *monitor)
{
    int64_t next = NEVER;
    for (struct queued_request *request = monitor->queue; request; request = request->next) {
        if (!request->awaited_key.hex[0])
            continue;
        struct digest name = request->awaited_key;
        if (key_record_is_locked(monitor->keys->directory.fd, &name, &(struct key_record){0})) {
            next = clock_now() + LOCK_POLL_INTERVAL;
            continue;
        }
        request->awaited_key = (struct digest){0};
        queue_withdraw(monitor, request);
        if (request->command.refusal.code != ERROR_NONE || key_claim(monitor, request, &name))
            queue_submit(monitor, request);
        /* The queue may have changed in any way, so the rest is left for the next turn. */
        return clock_now();
    }
    return next;
}

int64_t keys_tick(struct monitor *monitor)
{
    struct key_store *store = monitor->keys;
    int64_t poll_at = resume_waiting(monitor);
    if (store->sweep_at_ms == NEVER)
        return poll_at;
    if (clock_epoch_ms() >= store->sweep_at_ms)
        sweep_expired(monitor);
    /* At most a minute, since the time of day may be set meanwhile. */
    return MIN(poll_at, clock_now() + MIN(store->sweep_at_ms - clock_epoch_ms(), 60000) * MILLISECOND);
}
