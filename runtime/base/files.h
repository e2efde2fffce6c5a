/* Descriptors, whole files and trees. `dir` is a directory descriptor or AT_FDCWD, as for openat. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"
#include "runtime/base/names.h"

#define AUTO_CLOSE CLEANUP(close_fd)

/* Closes the descriptor unless it is -1, and sets it to -1. Keeps errno. */
void close_fd(int *fd);
/* Hands a descriptor over to a new owner. */
int take_fd(int *fd);

/* These set errno, not an error: callers know better what the descriptor is. */
int write_all(int fd, const void *bytes, size_t length);
/* Reads a small file, such as one of the kernel's, without its last newline. */
int read_line_file(int dir, const char *path, char *out, size_t size);
/* Opens a path that may neither leave `dir` nor go through a symlink. */
int open_beneath(int dir, const char *path, int flags, mode_t mode);
/* Opens the directory that is to hold `path`, making it if need be, under the same rule. */
int open_parent_beneath(int dir, const char *path, mode_t mode);
/* The sorted names in a directory, without "." and "..". */
int list_directory(struct arena *arena, int dir, const char *path, struct names *names);
/* Never follows a symlink. A path that is already gone is no failure. */
int remove_tree(int dir, const char *path);
/* Whether `path` names the file that `fd` is open on. */
bool is_same_file(int fd, int dir, const char *path);
/* flock, with a deadline. */
int lock_until(int fd, int operation, int64_t deadline);
/* errno in words for the user, after lock_until has failed. */
const char *lock_failure(void);

/* Appends to `out`. More than `max` bytes is ERROR_TOO_LARGE. A handled signal interrupts it. */
int read_fd(int fd, const char *name, size_t max, struct buffer *out, struct error *err);
int read_file(int dir, const char *path, size_t max, struct buffer *out, struct error *err);
/* The file must not exist yet. It gets exactly `mode`, whatever the umask. */
int create_file(int dir, const char *path, mode_t mode, const void *bytes, size_t length, struct error *err);
/* Like `mkdir -p`. What it makes gets exactly `mode`. */
int make_directories(int dir, const char *path, mode_t mode, struct error *err);
