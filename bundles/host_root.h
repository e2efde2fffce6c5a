/* Generates the root of the image `host`, apart from /usr: a few symlinks, a small /etc, and the init. */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/base/error.h"

/* Returns a digest that changes whenever any input of the root does. It is cheap: it only stats a few files. */
struct digest host_root_fingerprint(void);
/* Fills the empty directory `dir`. The digest covers what was written, and the host's list of packages. */
int host_root_write(int dir, struct digest *digest, struct error *err);
/* Writes only the init and its library, which is all that a stored image needs. */
int host_root_write_helpers(int dir, struct digest *digest, struct error *err);
/* Adds bin/python to `dir`, a layer beneath the host's /usr, if the host has only `python3`. */
int host_root_add_commands(int dir, struct error *err);
/*
 * Does the same for a root whose /usr is a plain bind mount: /bin, which is also on the PATH, becomes a directory of
 * symlinks.
 */
int host_root_add_commands_to_bin(int root, struct error *err);
/* Returns the text of a generated file, such as "etc/hosts". */
const char *host_root_generated(const char *path);
