/* The two things that the server does for systemd. Without it they do nothing. */
#pragma once

/* Such as "READY=1". */
void systemd_notify(const char *state);
/* The Unix socket that systemd is listening on for the server, or -1. */
int systemd_take_socket(void);
