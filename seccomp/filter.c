#include "seccomp/filter.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "seccomp/bpf.h"
#include "seccomp/builtin.h"

#define FILTER_CACHE "cache/seccomp"

/* This has room for a role's own profile, one for each tier that it is raised to, and the built-in one. */
enum { PROFILES_MAX = 34, PROFILE_BYTES_MAX = 4 << 20 };

/* The profiles are read once, so that the text that is hashed is the text that is compiled. */
struct sources {
    struct buffer texts[PROFILES_MAX];
};

static void free_sources(struct sources *sources)
{
    for (size_t i = 0; i < PROFILES_MAX; i++)
        buffer_free(&sources->texts[i]);
}

static int read_sources(const struct seccomp_plan *plan, struct sources *sources, struct error *err)
{
    for (size_t i = 0; i < plan->files.count; i++)
        if (read_file(AT_FDCWD, plan->files.items[i], PROFILE_BYTES_MAX, &sources->texts[i], err) < 0)
            return fail_as(err, ERROR_INVALID_POLICY, "seccomp");
    return 0;
}

static int compile(struct arena *arena, const struct seccomp_plan *plan, struct sources *sources,
                   struct buffer *program, struct names *warnings, struct error *err)
{
    CLEANUP(free_sources) struct sources parts = {0};
    struct seccomp_profile profile;
    size_t count = 0;
    if (plan->base != SECCOMP_BASE_NONE) {
        builtin_profile(arena, plan->base == SECCOMP_BASE_STRICT, &profile);
        if (profile_compile(&profile, &parts.texts[count++], err) < 0)
            return -1;
    }
    for (size_t i = 0; i < plan->files.count; i++) {
        if (profile_parse(arena, plan->files.items[i], &sources->texts[i], &profile, err) < 0 ||
            profile_compile(&profile, &parts.texts[count++], err) < 0)
            return -1;
        for (size_t j = 0; j < profile.warnings.count; j++)
            names_add(arena, warnings, profile.warnings.items[j]);
    }
    return bpf_chain(parts.texts, count, program, err);
}

/*
 * The key covers all that the program depends on. The identity of this executable stands for the built-in rules and the
 * compiler.
 */
static struct digest cache_key(const struct seccomp_plan *plan, const struct sources *sources)
{
    struct sha256_ctx hash;
    struct utsname host = {0};
    struct stat self = {0};
    uname(&host);
    stat("/proc/self/exe", &self);
    sha256_init(&hash);
    digest_add_text(&hash, host.machine);
    digest_add_text(&hash, host.release);
    digest_add_piece(&hash, &self.st_ino, sizeof(self.st_ino));
    digest_add_piece(&hash, &self.st_ctim, sizeof(self.st_ctim));
    digest_add_piece(&hash, seccomp_version(), sizeof(struct scmp_version));
    digest_add_piece(&hash, &plan->base, sizeof(plan->base));
    for (size_t i = 0; i < plan->files.count; i++)
        digest_add_piece(&hash, sources->texts[i].data, sources->texts[i].length);
    return digest_finish(&hash);
}

/* An entry is the program followed by its digest, so that one corrupted by a crash or a bad disk is never loaded. */
static bool read_cached(int cache, const char *name, struct buffer *program)
{
    struct error ignored;
    if (read_file(cache, name, PROFILE_BYTES_MAX, program, &ignored) == 0 && program->length > DIGEST_HEX_LENGTH) {
        size_t length = program->length - DIGEST_HEX_LENGTH;
        struct digest actual = digest_of(program->data, length);
        if (memcmp(actual.hex, program->data + length, DIGEST_HEX_LENGTH) == 0) {
            buffer_truncate(program, length);
            return true;
        }
    }
    buffer_truncate(program, 0);
    return false;
}

/* A failure is ignored, since it only means compiling again next time. */
static void write_cached(int cache, const char *name, const struct buffer *program)
{
    struct error ignored;
    struct digest digest = digest_of(program->data, program->length);
    AUTO_BUFFER struct buffer entry = {0};
    char temporary[RANDOM_ID_LENGTH + 1];
    buffer_append(&entry, program->data, program->length);
    buffer_add(&entry, digest.hex);
    random_id(temporary);
    if (create_file(cache, temporary, 0600, entry.data, entry.length, &ignored) < 0 ||
        renameat(cache, temporary, cache, name) < 0)
        unlinkat(cache, temporary, 0);
}

int filter_get(const struct seccomp_plan *plan, const struct state *state, struct buffer *program, struct error *err)
{
    CLEANUP(free_sources) struct sources sources = {0};
    CLEANUP(arena_free) struct arena arena = {0};
    struct names warnings = {0};
    if (read_sources(plan, &sources, err) < 0)
        return -1;
    AUTO_CLOSE int cache = state ? state_directory(state, FILTER_CACHE, err) : -1;
    struct digest key = cache_key(plan, &sources);
    if (cache >= 0 && read_cached(cache, key.hex, program))
        return 0;
    if (compile(&arena, plan, &sources, program, &warnings, err) < 0)
        return -1;
    if (cache >= 0)
        write_cached(cache, key.hex, program);
    return 0;
}

int filters_collect_garbage(const struct state *state, size_t *removed, struct error *err)
{
    const time_t week = (time_t)7 * 24 * 3600;
    CLEANUP(arena_free) struct arena arena = {0};
    AUTO_CLOSE int cache = state_directory(state, FILTER_CACHE, err);
    struct names entries;
    if (cache < 0)
        return -1;
    if (list_directory(&arena, cache, ".", &entries) < 0)
        return fail_errno(err, "cannot list " FILTER_CACHE);
    for (size_t i = 0; i < entries.count; i++) {
        struct stat status;
        if (fstatat(cache, entries.items[i], &status, 0) == 0 && time(NULL) - status.st_mtime > week)
            *removed += unlinkat(cache, entries.items[i], 0) == 0;
    }
    return 0;
}

static bool allows(const struct buffer *program, const char *name, uint64_t first_argument)
{
    const uint64_t arguments[6] = {first_argument};
    int number = seccomp_syscall_resolve_name(name);
    return number >= 0 && bpf_evaluate(program, seccomp_arch_native(), number, arguments) == SCMP_ACT_ALLOW;
}

int filter_review(struct arena *arena, const struct seccomp_plan *plan, struct names *warnings, struct error *err)
{
    CLEANUP(free_sources) struct sources sources = {0};
    AUTO_BUFFER struct buffer program = {0};
    if (read_sources(plan, &sources, err) < 0 || compile(arena, plan, &sources, &program, warnings, err) < 0)
        return -1;

    /*
     * These are the calls that the dynamic loader needs before any program starts, and the one that every program exits
     * with.
     */
    struct names missing = {0};
    for (const char *const *name = KEYS("execve", "openat", "read", "mmap", "mprotect", "close", "exit_group"); *name;
         name++)
        if (!allows(&program, *name, 0))
            names_add(arena, &missing, *name);
#if defined(__x86_64__)
    if (!allows(&program, "arch_prctl", 0x1002)) /* ARCH_SET_FS */
        names_add(arena, &missing, "arch_prctl");
#endif
    if (!allows(&program, "newfstatat", 0) && !allows(&program, "fstat", 0))
        names_add(arena, &missing, "newfstatat");

    const char *files = names_join(arena, &plan->files, " + ");
    if (missing.count)
        names_add(arena, warnings,
                  arena_format(arena,
                               "%s denies %s, so no job can start; to forbid new processes use `seccomp: strict`",
                               files, names_join(arena, &missing, ", ")));
    if (!allows(&program, "clone", SIGCHLD) && allows(&program, "clone3", 0))
        names_add(arena, warnings,
                  arena_format(arena,
                               "%s denies clone but leaves clone3 open, so a job can still start processes; use "
                               "`seccomp: strict`",
                               files));
    return missing.count > 0;
}
