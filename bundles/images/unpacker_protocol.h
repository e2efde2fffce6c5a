/*
 * Between `runtier image` and the unpacker, `runtier-image FORM TAG`. The unpacker can open nothing outside the new
 * root, so it asks over a socket, one message a packet. The answer is an errno, with a descriptor where one is due.
 */
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

enum unpacker_fd { UNPACKER_SOCKET = 3, UNPACKER_ROOT, UNPACKER_USER_NAMESPACE, UNPACKER_RECORD, UNPACKER_FD_END };

#define FORM_DIRECTORY "directory" /* an OCI layout */
#define FORM_PULLED "pulled"       /* what `skopeo copy` writes to dir: */
#define FORM_ARCHIVE "archive"     /* an OCI layout or the output of `docker save`, in a tar */
#define FORM_ROOTFS "rootfs"       /* a tar of a root */
#define FORM_UNKNOWN "file"        /* one of the last two */

enum message_kind {
    ASK_SOURCE,  /* the source, if it is one file */
    ASK_MEMBER,  /* the file `text` in the source directory */
    ASK_SCRATCH, /* an empty file without a name */
    ASK_STORED,  /* `text` is the image's digest. 0 if the store has it, which ends the work */
    TELL_PROGRESS,
    TELL_FAILURE,
};

struct message {
    uint32_t kind, code;
    uint64_t done, total;
    char text[ERROR_MESSAGE_MAX];
};

/* Stated in docs/images.md. */
#define IMAGE_BYTES_MAX (UINT64_C(64) << 30)
enum { IMAGE_ENTRIES_MAX = 1000000, IMAGE_LAYERS_MAX = 500, IMAGE_DEPTH_MAX = 256, IMAGE_JSON_BYTES_MAX = 4 << 20 };
