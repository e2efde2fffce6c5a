/* `runtier bundle`. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/local/runtime.h"
#include "bundles/host_ids.h"
#include "bundles/starting_files.h"
#include "cmd/runtier/decision.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/files.h"
#include "runtime/base/text.h"
#include "runtime/policy/plan_program.h"
#include "runtime/sandbox/job_loader.h"
#include "seccomp/filter.h"

static int check_fits_bundle(const struct plan *plan, struct error *err)
{
    const char *needs = NULL;
    if (plan->sandbox.role->needs_approval)
        needs = "approval";
    else if (plan->sandbox.network.count)
        needs = "network";
    else if (plan->sandbox.secrets.count)
        needs = "secrets";
    else if (plan->sandbox.role->writable_root)
        needs = "writable_root";
    if (needs)
        return fail(err, ERROR_UNSUPPORTED,
                    "a plan with %s cannot be written as a bundle, because a bare runtime "
                    "would not enforce it; use runtier run",
                    needs);
    return 0;
}

static int compose_job(const struct plan *plan, const struct runtime_class *class, struct buffer *job,
                       struct error *err)
{
    AUTO_BUFFER struct buffer filter = {0};
    if (filter_get(&plan->sandbox.seccomp, NULL, &filter, err) < 0)
        return -1;
    return job_write_file(job, class->backend, &plan->sandbox.limits, &plan->process, &filter, err);
}

static int prepare_directory(struct arena *arena, const char *path, bool *made, struct error *err)
{
    struct names entries;
    *made = access(path, F_OK) < 0;
    if (*made)
        return make_directories(AT_FDCWD, path, 0755, err);
    if (list_directory(arena, AT_FDCWD, arena_format(arena, "%s/.", path), &entries) < 0)
        return fail_errno(err, "--to: cannot use %.300s", path);
    return entries.count ? fail(err, ERROR_INVALID_REQUEST, "--to: %.300s is not empty; give a new directory", path)
                         : 0;
}

static void undo(struct arena *arena, const char *path, bool made)
{
    for (const char *const *name = KEYS("config.json", "rootfs", "empty"); *name; name++)
        remove_tree(AT_FDCWD, arena_format(arena, "%s/%s", path, *name));
    if (made)
        rmdir(path);
}

struct written {
    struct arena arena;
    const struct runtime_class *class;
    const char *path;
    struct names command, notes;
};

static int write_bundle(const struct decision *decision, const char *to, struct written *written, struct error *err)
{
    struct arena *arena = &written->arena;
    const struct plan *plan = &decision->plan;
    CLEANUP(image_close) struct image image = IMAGE_CLOSED;
    char id[RANDOM_ID_LENGTH + 1];
    random_id(id);
    struct launch launch = {
        .id = arena_format(arena, "runtier-%.12s", id),
        .plan = &plan->sandbox,
        .image = &image,
        .mounts = &decision->engine.mounts,
        .first_host_id = HOST_IDS_FIRST + random_host_id_block() * SANDBOX_ID_COUNT,
    };
    AUTO_BUFFER struct buffer job = {0};
    bool made;
    if (check_fits_bundle(plan, err) < 0 ||
        image_open_stored(&image, decision->engine.state_path, &plan->sandbox, err) < 0 ||
        engine_first_installed(arena, plan->sandbox.tier, &launch.class, &launch.program, err) < 0)
        return -1;
    written->class = launch.class;
    if (!backend_writes_bundles(launch.class->backend))
        return fail(err, ERROR_UNSUPPORTED, "the backend %s has no bare runtime to run a bundle",
                    launch.class->backend->name);
    struct plan in_image = image_apply(arena, &image, plan);
    if (starting_files_add(arena, &image, &in_image.process, err) < 0)
        return -1;
    if (plan_check_files_fit(&in_image, 0, err) < 0)
        return fail_within(err, "a bundle copies the image's own workspace and home in with the job's files");
    if (compose_job(&in_image, launch.class, &job, err) < 0 || prepare_directory(arena, to, &made, err) < 0)
        return -1;

    AUTO_FREE char *real = realpath(to, NULL);
    written->path = arena_string(arena, real ? real : to);
    if (local_runtime_of(launch.class->backend)
            ->write_bundle(&launch, written->path, &job, arena, &written->command, &written->notes, err) < 0) {
        undo(arena, to, made);
        return -1;
    }
    if (plan->process.collect.count)
        names_add(arena, &written->notes, "a bare runtime collects no files; only the job's output comes back");
    return 0;
}

static void print_shell_word(const char *word)
{
    if (word[0] && !word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@")]) {
        printf(" %s", word);
        return;
    }
    fputs(" '", stdout);
    for (const char *at = PRINTABLE(word); *at; at++) {
        if (*at == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*at);
    }
    putchar('\'');
}

static void print_written(const struct invocation *invocation, const struct written *written)
{
    if (wants_json(invocation)) {
        struct json json = report_begin();
        json_bool(&json, "ok", true);
        json_string(&json, "bundle", written->path);
        json_string(&json, "runtime_class", written->class->name);
        json_string(&json, "backend", written->class->backend->name);
        json_strings(&json, "command", &written->command);
        json_strings(&json, "warnings", &written->notes);
        report_end(&json);
        return;
    }
    for (size_t i = 0; i < written->notes.count; i++)
        say("%s", written->notes.items[i]);
    printf("Wrote %s for the class %s. Run it as root:\n ", PRINTABLE(written->path), written->class->name);
    for (size_t i = 0; i < written->command.count; i++)
        print_shell_word(written->command.items[i]);
    putchar('\n');
}

int verb_bundle(struct invocation *invocation)
{
    const char *to = option_value(invocation, OPTION_TO);
    if (!to)
        error_set(&invocation->usage, ERROR_INVALID_REQUEST, "bundle needs --to DIR");
    CLEANUP(decision_free) struct decision decision;
    struct written written = {0};
    struct error err;
    bool done =
        decision_make(&decision, invocation, &err) == 0 && to && write_bundle(&decision, to, &written, &err) == 0;
    if (done)
        print_written(invocation, &written);
    arena_free(&written.arena);
    return done ? 0 : report_failure(invocation, &err, EXIT_CANNOT_RUN);
}
