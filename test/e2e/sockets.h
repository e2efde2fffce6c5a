/* Non-blocking listeners that a test owns. They close when its process ends. */
#pragma once

/* Anyone may connect. */
int listen_at(const char *path, int type);
/* Returns the port. */
int listen_on_loopback(void);
