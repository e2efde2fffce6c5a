/* What a policy says of the audit log. */
#pragma once

#include <stdint.h>

enum { AUDIT_FILE_BYTES_DEFAULT = 256 << 20 };

struct audit_settings {
    const char *syslog_socket, *journald_socket; /* NULL for none */
    uint64_t file_bytes;                         /* at which a new file is begun; 0 for the default */
};
