/*
 * runtier-probe is the job that `runtier verify` sends: `probe PROMISE [ARG...]`. It is static, so it needs nothing of
 * the image. It says what it found in one line that starts with "held: ", "broken: " or "untested: ".
 */
#pragma once

#include "runtime/base/names.h"

extern struct arena arena;

_Noreturn void report_outcome(const char *verdict, const char *format, ...) PRINTF_LIKE(2);
#define HELD(...) report_outcome("held", __VA_ARGS__)
#define BROKEN(...) report_outcome("broken", __VA_ARGS__)
#define UNTESTED(...) report_outcome("untested", __VA_ARGS__)

/* The directories in which a job may write. The list is NULL-terminated. */
extern const char *writable_directories[6];

/* `arguments` is NULL-terminated; each function's comment says what it takes. */
void probe_files(char **arguments);
void probe_env(char **arguments);
void probe_procs(char **arguments);
void probe_root(char **arguments);
void probe_kernel(char **arguments);
void probe_cleanup(char **arguments);
void probe_privs(char **arguments);
void probe_seccomp(char **arguments);
void probe_timeout(char **arguments);
void probe_memory(char **arguments);
void probe_cpus(char **arguments);
void probe_pids(char **arguments);
void probe_disk(char **arguments);
void probe_volume(char **arguments);
void probe_output(char **arguments);
void probe_network(char **arguments);
