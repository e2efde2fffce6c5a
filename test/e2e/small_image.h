/* Building a small image around BusyBox, and importing it. */
#pragma once

#include "test/e2e/harness.h"

#define SH(...) RUNTIER("run", "--json", "--lang", "sh", "-c", __VA_ARGS__)

#define WITH_SHELL \
    "mkdir bin etc srv; cp /bin/busybox bin; ln -s busybox bin/sh; " \
    "for name in cat cut dd du grep hostname id ls mkdir mv rm stat touch vi; do ln -s busybox bin/$name; done; " \
    "echo root:x:0:0::/root:/bin/sh >etc/passwd; echo app:x:999:998::/srv:/bin/sh >>etc/passwd; " \
    "echo stock:x:1000:1000::/:/bin/sh >>etc/passwd; echo stored >srv/public; " \
    "for id in 0 999 1000; do echo $id >srv/$id; chown $id:$id srv/$id; chmod 600 srv/$id; done; "

/* Runs a shell script that must succeed. Returns what it printed. */
const char *on_host(const char *script);
/* `fill` runs in the image's root, and `settings` are flags of `umoci config`. Returns the digest. */
const char *add_image(const char *name, const char *fill, const char *settings);
