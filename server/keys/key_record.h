/*
 * What is on disk for one idempotency key: a record NAME, and its result NAME.result. Whoever reads or changes either
 * holds the record's lock. A server and its worker hold it from the request's arrival to the end of the run, so the
 * lock also shows other servers that the run is still under way.
 */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/policy/server_settings.h"

/* These numbers are stored. */
enum key_state {
    KEY_UNUSED = 0,      /* no job has started with it */
    KEY_STARTED = 1,     /* on disk before the job starts */
    KEY_FINISHED = 2,    /* and its result is kept */
    KEY_RESULT_LOST = 3, /* finished, but there was no room for its result */
    KEY_INTERRUPTED = 4, /* started, and then found unlocked */
    KEY_UNREADABLE = 5,  /* never stored: the record is damaged, or of a later version */
};

/*
 * Raise it when the record or the form of a kept result changes. The result is as in server/protocol/packed_result.h.
 * Version 1 had the same record, and kept the text of the reply.
 */
enum { KEY_RECORD_VERSION = 2, KEY_RECORD_VERSION_WITH_TEXT = 1 };

/* Stored as it is. It fits in one sector, so that a power cut leaves either the old record or the new one. */
struct key_record {
    char magic[8];
    uint32_t version, state;
    int64_t keep_ms;    /* how long it lasts after the run's end */
    int64_t expires_ms; /* since the epoch; set once the run has ended */
    uint64_t result_bytes;
    uint32_t status_label; /* see server/protocol/status_label.h */
    char caller[CALLER_NAME_MAX + 1], run_id[RANDOM_ID_LENGTH + 1];
    struct digest name, request;
    char padding[1];
};

/* The key's file name. Each caller has keys of its own. */
struct digest key_name(const char *caller, const char *key);
/* It lives until the end of the enclosing block. */
#define KEY_RESULT_FILE(name) key_result_file((char[DIGEST_HEX_LENGTH + sizeof(".result")]){0}, (name))
const char *key_result_file(char *out, const struct digest *name);

/*
 * Opens and locks a record, making it if need be, and brings it up to date: one that has expired is KEY_UNUSED again,
 * and one whose run was cut off is KEY_INTERRUPTED. Returns -1 with errno, which is EWOULDBLOCK if it is locked.
 */
int key_record_lock(int dir, const struct digest *name, struct key_record *record);
/* Reads a record whose lock is held already, once its run has ended or been cut off. It does not expire it. */
void key_record_refresh(int dir, int fd, const struct digest *name, struct key_record *record);
/* Closes it, and removes the key's files if it is KEY_UNUSED. */
void key_record_unlock(int dir, int *fd, const struct key_record *record);
/* Whether it is locked. If so, `record` is what it says at present. */
bool key_record_is_locked(int dir, const struct digest *name, struct key_record *record);

void key_record_read(int fd, struct key_record *record);
/* Sets errno. It does not wait for the disk. */
int key_record_write(int fd, const struct key_record *record);
/* Why a retry gets no result for a key that is used. */
void key_record_explain(const struct key_record *record, struct error *err);
