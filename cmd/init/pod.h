/* What the init does only in a Pod, where the host can neither read the image nor reach the cgroup. */
#pragma once

/* Takes what follows POD_INIT_FLAG. Until this is called, the other functions do nothing. */
void pod_setup(const char *settings);
/* Tells the host the image's variables. Fails the sandbox if the node has not applied the limits. */
void pod_greet(void);
/* Call it before any frame after which the host reads the sandbox's usage. */
void pod_report_usage(void);
