/* An image's metadata in the store. The unpacker writes it, so it is read as untrusted input. */
#pragma once

#include "runtime/base/json.h"

enum { IMAGE_ENV_BYTES_MAX = 120 << 10 };

struct image_record {
    const char *created; /* as the image's author states it; may be NULL */
    struct names env;    /* NAME=VALUE */
    uint32_t uid, gid;   /* of its USER; root's if the image does not list that */
    /* As the image states them, or "". Both are NULL if it was imported before they were kept. */
    const char *user, *workdir;
    uint64_t layers, entries, bytes;
};

/* Writes the members, without an enclosing object. */
void image_record_write(struct json *json, const struct image_record *record);
/* `dir` is the image's directory in the store. */
int image_record_read(struct arena *arena, int dir, struct image_record *record, struct error *err);
