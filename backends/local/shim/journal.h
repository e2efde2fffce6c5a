/*
 * Imitates journald inside a shim's private /run. Kata's runtime-rs logs nowhere else, and only its log has the
 * hypervisor's reason for not starting.
 */
#pragma once

/* Call this before the host's /run is covered. Returns -1 if the host has no journal. */
int journal_connect(void);
/*
 * Starts a process that dies with this one. It forwards each entry to `host`, and copies the first few that report a
 * failure to stderr. A shim can run without its log, so failures here are ignored.
 */
void journal_relay_start(int host);
