/*
 * The protocol between `runtier image` and the unpacker, `runtier-image FORM TAG`. The unpacker can open nothing
 * outside the new root, so it requests files over a socket, one message to a packet. Each answer is an errno, with a
 * descriptor if one was requested.
 */
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

enum unpacker_fd { UNPACKER_SOCKET = 3, UNPACKER_ROOT, UNPACKER_USER_NAMESPACE, UNPACKER_RECORD, UNPACKER_FD_END };

#define FORM_DIRECTORY "directory" /* an OCI layout */
#define FORM_PULLED "pulled"       /* what `skopeo copy` writes to dir: */
#define FORM_ARCHIVE "archive"     /* an OCI layout or the output of `docker save`, in a tar */
#define FORM_ROOTFS "rootfs"       /* a tar of a root */
#define FORM_UNKNOWN "file"        /* either of the last two */

enum unpacker_message_kind {
    ASK_SOURCE,  /* the source, if it is one file */
    ASK_MEMBER,  /* the file `text` in the source directory */
    ASK_SCRATCH, /* an empty unnamed file */
    ASK_STORED,  /* is the digest `text` in the store? If so, the answer is 0 and the unpacker stops */
    TELL_PROGRESS,
    TELL_FAILURE,
};

struct unpacker_message {
    uint32_t kind, code;
    uint64_t done, total;
    char text[ERROR_MESSAGE_MAX];
};

/* These limits are stated in docs/images.md. */
#define IMAGE_BYTES_MAX (UINT64_C(64) << 30)
enum { IMAGE_ENTRIES_MAX = 1000000, IMAGE_LAYERS_MAX = 500, IMAGE_DEPTH_MAX = 256, IMAGE_JSON_BYTES_MAX = 4 << 20 };
