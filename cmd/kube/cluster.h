/* Where the API server is and whom to be there: from a kubeconfig's current context, or from this Pod's own account. */
#pragma once

#include "runtime/base/node.h"

struct cluster {
    struct arena arena;
    const char *server;              /* an https URL without a slash at its end */
    const char *authority;           /* PEM; NULL for the system's */
    const char *server_name, *proxy; /* either may be NULL */
    bool skips_verification;
    const char *namespace;
    const struct node *user; /* as in a kubeconfig */
    const char *directory;   /* where the relative paths in that start */
};

/* `kubeconfig` and `namespace` may be NULL. */
int cluster_load(struct cluster *cluster, const char *kubeconfig, const char *namespace, struct error *err);
const char *cluster_path(struct arena *arena, const struct cluster *cluster, const char *path);
/* Reads what `section` gives as the base64 under `data_key`, or as the file under `file_key`. NULL if it has neither.
 */
int cluster_read_value(struct arena *arena, const struct cluster *cluster, const struct node *section,
                       const char *data_key, const char *file_key, const char **value, struct error *err);
