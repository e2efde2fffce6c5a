/* `runtier image`. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "backends/table.h"
#include "bundles/images/image_record.h"
#include "cmd/runtier/image_import.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/files.h"
#include "runtime/base/text.h"

struct stored_image {
    const char *digest, *rootfs;
    struct names names;
    struct image_record record;
};

static int add_image(struct invocation *invocation, const struct store *store, const char *name, const char *source,
                     struct error *err)
{
    struct named_image named = {name};
    bool existed = false;
    if (!image_name_is_valid(name) || (source && strchr(name, '@')))
        return fail(err, ERROR_INVALID_REQUEST,
                    "\"%.400s\" cannot name an image; use up to %d letters, digits and . _ - + : /, beginning with a "
                    "letter or digit, and neither \"" HOST_IMAGE "\" nor a digest",
                    name, IMAGE_NAME_MAX);
    watch_for_interruption();
    if ((source ? image_import(store, source, &named, &existed, err) : image_pull(store, &named, &existed, err)) < 0)
        return fail_within(err, "cannot %s %.300s", source ? "import" : "pull", source ? source : name);
    const char *digest = arena_format(&invocation->arena, DIGEST_PREFIX "%s", named.digest.hex);
    if (!wants_json(invocation)) {
        printf("%s is %s%s\n", name, digest, existed ? " (already stored)" : "");
        return 0;
    }
    struct json json = report_begin();
    json_bool(&json, "ok", true);
    json_string(&json, "name", name);
    json_string(&json, "digest", digest);
    json_bool(&json, "already_stored", existed);
    report_end(&json);
    return 0;
}

static int import(struct invocation *invocation, const struct store *store, struct error *err)
{
    return add_image(invocation, store, invocation->operands.items[1], invocation->operands.items[2], err);
}

static int pull(struct invocation *invocation, const struct store *store, struct error *err)
{
    const char *reference = invocation->operands.items[1];
    return add_image(invocation, store, reference + (starts_with(reference, "docker://") ? strlen("docker://") : 0),
                     NULL, err);
}

static int look_up(struct arena *arena, const struct store *store, const char *reference, struct stored_image *image,
                   struct error *err)
{
    struct image_catalog catalog;
    struct digest digest;
    AUTO_CLOSE int held = store_hold_reference(store, reference, &digest, err);
    if (held < 0 || store_read_catalog(store, arena, &catalog, err) < 0)
        return -1;
    image->digest = arena_format(arena, DIGEST_PREFIX "%s", digest.hex);
    image->rootfs = store_rootfs_path(arena, store, &digest);
    image->names = catalog_names_of(arena, &catalog, &digest);
    names_sort(&image->names);
    return image_record_read(arena, held, &image->record, err) < 0 ? fail_within(err, "%s", image->digest) : 0;
}

static void write_image(struct json *json, const struct stored_image *image)
{
    json_string(json, "digest", image->digest);
    json_strings(json, "names", &image->names);
    image_record_write(json, &image->record);
    json_string(json, "rootfs", image->rootfs);
}

static double mebibytes(const struct stored_image *image)
{
    return (double)image->record.bytes / (1 << 20);
}

static void print_table(const struct stored_image *images, size_t count)
{
    int width = (int)strlen("(none)");
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < images[i].names.count; j++)
            width = (int)strlen(images[i].names.items[j]) > width ? (int)strlen(images[i].names.items[j]) : width;
    printf("%-*s  %11s  %s\n", width, "NAME", "SIZE", "DIGEST");
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j == 0 || j < images[i].names.count; j++)
            printf("%-*s  %7.1f MiB  %s\n", width, images[i].names.count ? images[i].names.items[j] : "(none)",
                   mebibytes(&images[i]), images[i].digest);
}

static int list(struct invocation *invocation, const struct store *store, struct error *err)
{
    struct arena *arena = &invocation->arena;
    struct names digests;
    size_t count = 0;
    if (store_list(store, arena, &digests, err) < 0)
        return -1;
    struct stored_image *images = arena_alloc(arena, digests.count + 1, sizeof(*images));
    for (size_t i = 0; i < digests.count; i++) {
        if (look_up(arena, store, arena_format(arena, DIGEST_PREFIX "%s", digests.items[i]), &images[count], err) == 0)
            count++;
        else if (err->code != ERROR_IMAGE_NOT_FOUND)
            return -1;
    }
    if (!wants_json(invocation)) {
        print_table(images, count);
        return 0;
    }
    struct json json = report_begin();
    json_bool(&json, "ok", true);
    json_list(&json, "images");
    for (size_t i = 0; i < count; i++) {
        json_object(&json, NULL);
        write_image(&json, &images[i]);
        json_object_end(&json);
    }
    json_list_end(&json);
    report_end(&json);
    return 0;
}

static int inspect(struct invocation *invocation, const struct store *store, struct error *err)
{
    struct stored_image image;
    const struct image_record *record = &image.record;
    if (look_up(&invocation->arena, store, invocation->operands.items[1], &image, err) < 0)
        return -1;
    if (wants_json(invocation)) {
        struct json json = report_begin();
        json_bool(&json, "ok", true);
        write_image(&json, &image);
        report_end(&json);
        return 0;
    }
    printf("digest   %s\nnames    %s\n", image.digest, names_join(&invocation->arena, &image.names, ", "));
    if (record->created)
        printf("created  %s\n", PRINTABLE(record->created));
    printf("size     %.1f MiB; entries: %" PRIu64 ", layers: %" PRIu64 "\nuser     %u:%u\nrootfs   %s\n",
           mebibytes(&image), record->entries, record->layers, record->uid, record->gid, PRINTABLE(image.rootfs));
    for (size_t i = 0; i < record->env.count; i++)
        printf("env      %s\n", PRINTABLE(record->env.items[i]));
    return 0;
}

static int remove_image(struct invocation *invocation, const struct store *store, struct error *err)
{
    const char *reference = invocation->operands.items[1];
    struct digest digest;
    bool deleted;
    if (store_remove(store, reference, &digest, &deleted, err) < 0)
        return -1;
    if (!wants_json(invocation)) {
        printf("Removed %s%s\n", PRINTABLE(reference), deleted ? "" : "; the image stays, under another name");
        return 0;
    }
    struct json json = report_begin();
    json_bool(&json, "ok", true);
    json_string(&json, "digest", arena_format(&invocation->arena, DIGEST_PREFIX "%s", digest.hex));
    json_bool(&json, "deleted", deleted);
    report_end(&json);
    return 0;
}

static int collect(struct invocation *invocation, const struct store *store, struct error *err)
{
    CLEANUP(policy_free) struct policy policy = {0};
    struct arena *arena = &invocation->arena;
    struct names pinned = {0}, removed = {0};
    size_t unfinished = 0;
    if (policy_load(&policy, option_policy_path(invocation), backend_table, err) < 0)
        return fail_within(err, "nothing was removed, because the policy says which digests to keep");
    for (size_t i = 0; i < policy.role_names.count; i++) {
        names_add(arena, &pinned, policy.roles[i].image);
        for (size_t j = 0; j < policy.roles[i].images.count; j++)
            names_add(arena, &pinned, policy.roles[i].images.items[j]);
    }
    if (store_sweep(store, &unfinished, err) < 0 || store_collect_garbage(store, &pinned, arena, &removed, err) < 0)
        return -1;
    if (!wants_json(invocation)) {
        printf("Removed images without a name: %zu, unfinished imports: %zu\n", removed.count, unfinished);
        return 0;
    }
    struct json json = report_begin();
    json_bool(&json, "ok", true);
    json_strings(&json, "removed", &removed);
    json_integer(&json, "unfinished", (int64_t)unfinished);
    report_end(&json);
    return 0;
}

static const struct action {
    int (*execute)(struct invocation *invocation, const struct store *store, struct error *err);
    const char *operands;
    size_t operand_count;
    enum state_mode mode;
} actions[] = {
    {import, " NAME SOURCE", 2, STATE_CREATE},
    {pull, " REF", 1, STATE_CREATE},
    {list, "", 0, STATE_EXISTING},
    {inspect, " IMAGE", 1, STATE_EXISTING},
    {remove_image, " IMAGE", 1, STATE_EXISTING},
    {collect, "", 0, STATE_EXISTING},
};

static int execute(struct invocation *invocation, struct error *err)
{
    CLEANUP(state_close) struct state state = {.fd = -1};
    CLEANUP(store_close) struct store store = {.fd = -1};
    int index = choose_action(invocation, KEYS("import", "pull", "list", "inspect", "rm", "gc"), 2, err);
    if (index < 0)
        return -1;
    const struct action *action = &actions[index];
    if (invocation->operands.count != action->operand_count + 1)
        return fail(err, ERROR_INVALID_REQUEST, "usage: runtier image %s%s", invocation->operands.items[0],
                    action->operands);
    if (action->mode == STATE_CREATE && geteuid() != 0)
        return fail(err, ERROR_SYSTEM, "runtier needs root to keep the owners of an image's files; run it with sudo");
    if (state_open(&state, option_state_path(invocation), action->mode, err) < 0 ||
        store_open(&store, &state, action->mode, err) < 0)
        return -1;
    return action->execute(invocation, &store, err);
}

int verb_image(struct invocation *invocation)
{
    struct error err;
    return execute(invocation, &err) < 0 ? report_failure(invocation, &err, EXIT_CANNOT_RUN) : 0;
}
