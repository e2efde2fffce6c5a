/* The policy's settings for the audit log. */
#pragma once

#include <stdint.h>

enum { AUDIT_FILE_BYTES_DEFAULT = 256 << 20 };

/* How long old files of the log, and kept code and output, stay. 0 is for ever. */
struct retention {
    uint64_t audit_ms, kept_ms;
};

struct audit_settings {
    const char *syslog_socket, *journald_socket; /* NULL for none */
    uint64_t file_bytes;                         /* the size at which the log is rotated; 0 for the default */
};
