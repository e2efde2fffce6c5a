/*
 * Releases before 20240807 refuse a network namespace that has rmem_default, taking it for the host's. Newer kernels
 * have that file in every namespace.
 */
#include "backends/local/runsc_veth.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/local/gateway.h"
#include "runtime/base/clock.h"
#include "runtime/base/digest.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/wire/kernel.h"

#define DIGITS "0123456789"

enum { FIRST_FIXED_RELEASE = 20240807, DATE_DIGITS = 8 };

/* Returns 1 or 0, or -1 if the answer cannot be found now and so must not be cached. */
static int check_release(const char *program)
{
    int has_rmem_default = new_namespace_has_file("/proc/sys/net/core/rmem_default");
    if (has_rmem_default == 0)
        return 1;
    AUTO_BUFFER struct buffer version = {0};
    struct error ignored;
    if (run_for_output(KEYS(program, "--version"), clock_now() + 20 * SECOND, &version, &ignored) < 0)
        return -1;
    /* As in "release-20240807.0" and Debian's "0.0~20221219.0". */
    for (const char *at = buffer_text(&version); *(at += strcspn(at, DIGITS)); at += strspn(at, DIGITS))
        if (strspn(at, DIGITS) == DATE_DIGITS && strtol(at, NULL, 10) >= FIRST_FIXED_RELEASE)
            return 1;
    /*
     * A build from source may name no release. The command `features` was added after the fix, so it shows a fixed one.
     */
    buffer_truncate(&version, 0);
    if (run_for_output(KEYS(program, "features"), clock_now() + 20 * SECOND, &version, &ignored) == 0 &&
        strstr(buffer_text(&version), "ociVersionMin"))
        return 1;
    return has_rmem_default < 0 ? -1 : 0;
}

/* Returns a digest that changes with the program, and at each boot. */
static struct digest fingerprint_of(const char *program)
{
    struct kernel_identity kernel;
    struct stat status = {0};
    struct sha256_ctx hash;
    kernel_identify(&kernel);
    stat(program, &status);
    sha256_init(&hash);
    digest_add_text(&hash, kernel.boot_id);
    digest_add_piece(&hash, &status.st_ino, sizeof(status.st_ino));
    digest_add_piece(&hash, &status.st_ctim, sizeof(status.st_ctim));
    return digest_finish(&hash);
}

bool runsc_takes_veth(const char *program, const struct state *state)
{
    struct error ignored;
    AUTO_CLOSE int cache = state ? state_directory(state, "cache/veth", &ignored) : -1;
    struct digest name = digest_of(program, strlen(program)), fingerprint = fingerprint_of(program);
    char known[DIGEST_HEX_LENGTH + 8] = "";
    if (cache >= 0 && read_line_file(cache, name.hex, known, sizeof(known)) == 0 &&
        strlen(known) == DIGEST_HEX_LENGTH + 1 && strcmp(known + 1, fingerprint.hex) == 0)
        return known[0] == '1';

    int takes = check_release(program);
    if (cache >= 0 && takes >= 0) {
        AUTO_FREE char *answer = xformat("%d%s", takes, fingerprint.hex);
        unlinkat(cache, name.hex, 0);
        create_file(cache, name.hex, 0600, answer, strlen(answer), &ignored);
    }
    return takes > 0;
}
