/* The policy's settings for the audit log. */
#pragma once

#include <stdint.h>

enum { AUDIT_FILE_BYTES_DEFAULT = 256 << 20 };

struct audit_settings {
    const char *syslog_socket, *journald_socket; /* NULL for none */
    uint64_t file_bytes;                         /* the size at which the log is rotated; 0 for the default */
};
