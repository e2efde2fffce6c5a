/*
 * A written bundle has no host. Its job file holds the frames that a host would have sent, and this plays the rest of
 * the host's part: it connects the job to the container's own stdin, stdout and stderr.
 */
#pragma once

/* Returns the exit code that `runtier run` would have given. */
int job_file_run(const char *path);
