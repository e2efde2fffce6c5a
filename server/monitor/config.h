/* What the server runs under: its options, the host's engine, and the policy in force. */
#pragma once

#include "engine/engine.h"
#include "server/monitor/serve.h"

/* The options are borrowed. Close it whether or not this fails. */
int config_open(const struct serve_options *options, struct error *err);
void config_close(void);

const struct serve_options *config_options(void);
struct engine *config_engine(void);
const struct policy *config_policy(void);

/* Puts the file's present policy in force, and returns the old one for config_free_policy; or NULL, changing nothing.
 */
struct policy *config_reload(struct error *err);
bool config_last_reload_failed(void);
void config_free_policy(struct policy *policy);

/* How other processes get the policy after a reload. They are sent the text that was checked here, since the file may
 * have changed again. */
struct shared_policy {
    uint64_t reloads;
    int text;         /* a memory file; -1 before the first reload */
    const char *path; /* empty for the built-in policy */
};
struct shared_policy config_shared_policy(void);
