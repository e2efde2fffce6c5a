/*
 * Loop devices for volumes. Each one clears itself once nothing has it open or mounted, and every mount of it is
 * detached or in a private namespace, so a crash leaves neither behind.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/error.h"

struct loop_device {
    int fd;
    char path[32];
};

/* Fails, with the advice to use `workspace: memory`, if this process cannot make loop devices. */
int loop_check_host(struct error *err);
/* The device shares the file's open description, and so holds the file's lock until it is cleared. */
int loop_attach(struct loop_device *loop, int file, struct error *err);
/* Opens the device that the file is attached to, if there is one. */
bool loop_find(struct loop_device *loop, int file);
/* Returns a new detached mount of the device's file system, which may be mounted already. Sets errno. */
int loop_mount(const char *device);
