/*
 * A token may rotate, and a plugin's answer may expire, long after this process has given up the right to read files
 * and run programs. So a child keeps the caller's identity, and does nothing but fetch them.
 */
#pragma once

#include <stdint.h>

#include "cmd/kube/cluster.h"

/* Each is empty if the user has none. The last two are PEM. */
struct credentials {
    char token[32 << 10], certificate[32 << 10], key[16 << 10];
};

/* Starts the child, and returns the socket to it. The child exits when that is closed. */
int credentials_start(const struct cluster *cluster, struct error *err);
/* Reads the files, or runs the plugin, again. */
int credentials_fetch(int socket, int64_t deadline, struct credentials *credentials, struct error *err);
