/*
 * Stands in for journald inside a shim's private /run. Kata's runtime-rs logs nowhere else, and only its log has the
 * hypervisor's reason for not starting.
 */
#pragma once

/* Call while the host's /run is in sight. -1 if the host has no journal. */
int journal_connect(void);
/*
 * Starts a process that ends with this one. It passes each entry on to `host`, and copies the first few that tell of a
 * failure to stderr. A shim runs without its log, so nothing here is an error.
 */
void journal_relay_start(int host);
