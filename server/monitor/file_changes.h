/*
 * `serve --watch`: notices that the policy's files or the certificate have changed. It looks once a second, since
 * inotify would lose a file whenever a link on the way to it is replaced, which is how the kubelet updates a volume.
 */
#pragma once

#include <stdint.h>

/* Calls `reload` if the policy on disk is not the one in force, and returns when it is next due. */
int64_t file_changes_tick(void (*reload)(void));
