#include "cmd/image/manifest.h"

#include <string.h>
#include <unistd.h>

#include "bundles/images/unpacker_protocol.h"
#include "runtime/base/field.h"
#include "runtime/base/text.h"
#include "runtime/policy/image_names.h"

#define LAYOUT_BLOBS "blobs/sha256/"
#define SHORT_NAME "org.opencontainers.image.ref.name"

enum { INDEX_DEPTH_MAX = 4, MANIFESTS_EXAMINED_MAX = 64 };

struct manifest_reader {
    const struct source *source;
    struct arena *arena;
    const char *blobs; /* what comes before a blob's hex digest in its path */
    struct manifest *manifest;
};

static size_t count_of(const struct node *list)
{
    return list && list->kind == NODE_LIST ? list->count : 0;
}

/* `digest` is checked if it is set, and set otherwise. */
static int read_json(const struct manifest_reader *reader, const char *path, struct digest *digest,
                     const struct node **root, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct blob blob;
    if (source_find(reader->source, path, &blob, err) < 0)
        return -1;
    if (blob.size > IMAGE_JSON_BYTES_MAX)
        return fail(err, ERROR_TOO_LARGE, "%.200s is larger than the maximum of %d MiB", path,
                    IMAGE_JSON_BYTES_MAX >> 20);
    ssize_t got = pread(blob.fd, buffer_reserve(&text, blob.size), blob.size, (off_t)blob.offset);
    source_release(reader->source, blob);
    if (got < 0)
        return fail_errno(err, "cannot read %.200s", path);
    buffer_commit(&text, (size_t)got);
    struct digest found = digest_of(text.data, text.length);
    if (digest->hex[0] && strcmp(digest->hex, found.hex) != 0)
        return fail(err, ERROR_BAD_IMAGE, "%.200s has the wrong digest, " DIGEST_PREFIX "%s; get a new copy", path,
                    found.hex);
    *digest = found;
    return json_parse(reader->arena, &text, root, err) < 0 ? fail_as(err, ERROR_BAD_IMAGE, "%.200s", path) : 0;
}

static int parse_stated_digest(const char *text, struct digest *digest, struct error *err)
{
    if (text && digest_parse(text, digest))
        return 0;
    return fail(err, ERROR_BAD_IMAGE, "\"%.200s\" stands where a SHA-256 digest is needed", text ? text : "");
}

static int read_described(const struct manifest_reader *reader, const struct node *descriptor, struct digest *digest,
                          const struct node **root, struct error *err)
{
    if (parse_stated_digest(node_text(descriptor, "digest", NULL), digest, err) < 0)
        return -1;
    return read_json(reader, arena_format(reader->arena, "%s%s", reader->blobs, digest->hex), digest, root, err);
}

static const char *platform_of(struct arena *arena, const struct node *platform)
{
    return arena_format(arena, "%.40s/%.40s", node_text(platform, "os", "linux"),
                        node_text(platform, "architecture", THIS_ARCHITECTURE));
}

static int fail_platform(const char *offered, struct error *err)
{
    return fail(err, ERROR_BAD_IMAGE,
                "it is for %.500s, and this machine is linux/" THIS_ARCHITECTURE
                "; build or pull it for this architecture",
                offered);
}

static int read_environment(const struct manifest_reader *reader, const struct node *list, struct error *err)
{
    size_t total = 0;
    for (size_t i = 0; i < count_of(list); i++) {
        const struct node *entry = list->members[i].value;
        if (entry->kind != NODE_STRING || strlen(entry->text) != entry->length)
            return fail(err, ERROR_BAD_IMAGE, "entry %zu of its Env is not text", i + 1);
        if ((total += entry->length + 32) > IMAGE_ENV_BYTES_MAX)
            return fail(err, ERROR_TOO_LARGE, "its Env is larger than the maximum of %d KiB",
                        IMAGE_ENV_BYTES_MAX >> 10);
        /* Docker takes a bare name to mean "not set". */
        if (entry->text[0] != '=' && strchr(entry->text, '='))
            names_add(reader->arena, &reader->manifest->record.env, entry->text);
    }
    return 0;
}

/* Creates one layer for each of the configuration's diff_ids, whose number must match the manifest's list `stated`. */
static int read_configuration(const struct manifest_reader *reader, const struct node *root, const struct node *stated,
                              struct error *err)
{
    struct manifest *manifest = reader->manifest;
    const struct node *settings = node_get(root, "config"), *plain = node_get(node_get(root, "rootfs"), "diff_ids");
    const char *platform = platform_of(reader->arena, root), *created = node_text(root, "created", NULL);
    if (!node_get(root, "rootfs"))
        return fail(err, ERROR_BAD_IMAGE, "it is not a container image: its configuration has no rootfs");
    if (strcmp(platform, "linux/" THIS_ARCHITECTURE) != 0)
        return fail_platform(platform, err);
    if (count_of(plain) != count_of(stated))
        return fail(err, ERROR_BAD_IMAGE, "its manifest has %zu layers, and its configuration %zu", count_of(stated),
                    count_of(plain));
    if (count_of(plain) > IMAGE_LAYERS_MAX)
        return fail(err, ERROR_TOO_LARGE, "it has more than the maximum of %d layers", IMAGE_LAYERS_MAX);
    manifest->layer_count = count_of(plain);
    manifest->layers = arena_alloc(reader->arena, manifest->layer_count + 1, sizeof(*manifest->layers));
    for (size_t i = 0; i < count_of(plain); i++)
        if (parse_stated_digest(plain->members[i].value->text, &manifest->layers[i].uncompressed, err) < 0)
            return -1;
    manifest->user = node_text(settings, "User", "");
    /* A value that is cut here is too long to be used anyway. */
    manifest->record.user = arena_format(reader->arena, "%.2000s", manifest->user);
    manifest->record.workdir = arena_format(reader->arena, "%.2000s", node_text(settings, "WorkingDir", ""));
    manifest->record.created = created ? arena_format(reader->arena, "%.64s", created) : NULL;
    return read_environment(reader, node_get(settings, "Env"), err);
}

static int read_manifest(const struct manifest_reader *reader, const struct node *root, struct error *err)
{
    const struct node *layers = node_get(root, "layers"), *configuration;
    struct digest digest;
    if (!node_get(root, "config"))
        return fail(err, ERROR_BAD_IMAGE, "its manifest is neither OCI's nor Docker's schema 2; build the image again");
    if (read_described(reader, node_get(root, "config"), &digest, &configuration, err) < 0 ||
        read_configuration(reader, configuration, layers, err) < 0)
        return -1;
    for (size_t i = 0; i < count_of(layers); i++) {
        struct layer *layer = &reader->manifest->layers[i];
        if (parse_stated_digest(node_text(layers->members[i].value, "digest", NULL), &layer->stored, err) < 0)
            return -1;
        layer->path = arena_format(reader->arena, "%s%s", reader->blobs, layer->stored.hex);
    }
    return 0;
}

/* A tag may leave out the registry, the directories or the repository. */
static bool matches_tag(const char *name, const char *tag)
{
    size_t before = strlen(name) - strlen(tag);
    return strlen(name) >= strlen(tag) && strcmp(name + before, tag) == 0 &&
           (before == 0 || name[before - 1] == '/' || name[before - 1] == ':');
}

static int fail_choice(struct arena *arena, const char *tag, const struct names *tags, struct error *err)
{
    const char *listed = tags->count ? names_join(arena, tags, ", ") : "none";
    if (*tag)
        return fail(err, ERROR_BAD_IMAGE, "it has no single image tagged \"%.200s\"; its tags: %.900s", tag, listed);
    return fail(err, ERROR_BAD_IMAGE, "it does not hold exactly one image; add :TAG to the source. Its tags: %.900s",
                listed);
}

/* Of several variants for this architecture, the baseline is the one that runs on every processor. */
static bool is_baseline(const struct node *descriptor)
{
    struct names plain = names_of(KEYS("", "v1", "v8"));
    return names_contain(&plain, node_text(node_get(descriptor, "platform"), "variant", ""));
}

/* Whether a descriptor, or a manifest, says that it is a signature, an SBOM or the like. */
static bool is_artifact(const struct node *node)
{
    const struct names of_images = names_of(
        KEYS("", "application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"));
    const struct node *annotations = node_get(node, "annotations");
    return !names_contain(&of_images, node_text(node, "artifactType", "")) ||
           node_get(annotations, "io.containerd.manifest.subject") ||
           node_get(annotations, "vnd.docker.reference.digest");
}

/* The image specification says to ignore an entry whose media type is unknown. */
static bool may_be_image(const struct node *descriptor)
{
    const struct names known =
        names_of(KEYS("", "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json",
                      "application/vnd.docker.distribution.manifest.v2+json",
                      "application/vnd.docker.distribution.manifest.list.v2+json"));
    return names_contain(&known, node_text(descriptor, "mediaType", "")) && !is_artifact(descriptor);
}

/*
 * Not every tool marks a referrer in the index, so its manifest is read. A manifest that cannot be read here is
 * reported later, if it is chosen.
 */
static bool is_referrer(const struct manifest_reader *reader, const struct node *descriptor)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct manifest_reader scratch_reader = {.source = reader->source, .arena = &arena, .blobs = reader->blobs};
    const struct node *manifest;
    struct error ignored;
    return read_described(&scratch_reader, descriptor, &(struct digest){0}, &manifest, &ignored) == 0 &&
           (is_artifact(manifest) ||
            (node_get(manifest, "subject") && !node_get(node_get(descriptor, "annotations"), SHORT_NAME)));
}

static const struct node *images_in(const struct manifest_reader *reader, const struct node *index)
{
    const struct node *list = node_get(index, "manifests");
    struct node *images = arena_alloc(reader->arena, 1, sizeof(*images));
    size_t examined = 0;
    images->kind = NODE_LIST;
    for (size_t i = 0; i < count_of(list); i++) {
        const struct node *entry = list->members[i].value;
        if (!may_be_image(entry))
            continue;
        bool doubtful = list->count > 1 && !node_get(entry, "platform") && examined++ < MANIFESTS_EXAMINED_MAX;
        if (!doubtful || !is_referrer(reader, entry))
            ARENA_PUSH(reader->arena, images->members, images->count)->value = entry;
    }
    return images;
}

static int choose_in_index(struct arena *arena, const struct node *list, const char *tag, bool outermost,
                           const struct node **chosen, struct error *err)
{
    struct names tags = {0}, platforms = {0};
    bool several = false;
    *chosen = NULL;
    for (size_t i = 0; i < count_of(list); i++) {
        const struct node *entry = list->members[i].value, *annotations = node_get(entry, "annotations");
        const char *short_name = node_text(annotations, SHORT_NAME, "");
        const char *name = node_text(annotations, "io.containerd.image.name", short_name);
        const char *platform = platform_of(arena, node_get(entry, "platform"));
        if (*name)
            names_add(arena, &tags, name);
        if (*tag && strcmp(short_name, tag) != 0 && (name == short_name || !matches_tag(name, tag)))
            continue;
        if (strcmp(platform, "linux/" THIS_ARCHITECTURE) != 0)
            names_add(arena, &platforms, platform);
        else if (!*chosen || (is_baseline(entry) && !is_baseline(*chosen)))
            *chosen = entry;
        else if (is_baseline(entry) && strcmp(node_text(entry, "digest", ""), node_text(*chosen, "digest", "")) != 0)
            several = outermost;
    }
    if (!*chosen && platforms.count)
        return fail_platform(names_join(arena, &platforms, ", "), err);
    return !*chosen || several ? fail_choice(arena, tag, &tags, err) : 0;
}

static int read_index(const struct manifest_reader *reader, const struct node *root, const char *tag, struct error *err)
{
    for (int depth = 0; node_get(root, "manifests"); depth++) {
        const struct node *images = images_in(reader, root), *chosen;
        if (depth == INDEX_DEPTH_MAX)
            return fail(err, ERROR_BAD_IMAGE, "its indexes are nested more than %d deep", INDEX_DEPTH_MAX);
        if (!images->count)
            return fail(err, ERROR_BAD_IMAGE, "its index lists no container image; save or copy an image into it");
        if (choose_in_index(reader->arena, images, depth ? "" : tag, depth == 0, &chosen, err) < 0 ||
            read_described(reader, chosen, &reader->manifest->digest, &root, err) < 0)
            return -1;
    }
    return read_manifest(reader, root, err);
}

static int choose_saved(struct arena *arena, const struct node *list, const char *tag, const struct node **chosen,
                        struct error *err)
{
    struct names tags = {0};
    size_t matches = 0;
    for (size_t i = 0; i < count_of(list); i++) {
        const struct node *own = node_get(list->members[i].value, "RepoTags");
        bool wanted = !*tag;
        for (size_t j = 0; j < count_of(own); j++) {
            const char *name = own->members[j].value->text;
            names_add(arena, &tags, name ? name : "");
            wanted |= name && matches_tag(name, tag);
        }
        if (wanted && matches++ == 0)
            *chosen = list->members[i].value;
    }
    return matches == 1 ? 0 : fail_choice(arena, tag, &tags, err);
}

/*
 * The older form of `docker save` has no manifest to take a digest of. The configuration's digest is used instead,
 * which is Docker's image id.
 */
static int read_saved(const struct manifest_reader *reader, const char *tag, struct error *err)
{
    struct manifest *manifest = reader->manifest;
    const struct node *list, *saved = NULL, *configuration;
    if (read_json(reader, "manifest.json", &(struct digest){0}, &list, err) < 0 ||
        choose_saved(reader->arena, list, tag, &saved, err) < 0)
        return -1;
    const struct node *layers = node_get(saved, "Layers");
    const char *path = node_text(saved, "Config", ""), *name = basename(path);
    name += starts_with(name, DIGEST_PREFIX) ? strlen(DIGEST_PREFIX) : 0;
    if (is_hex(name, DIGEST_HEX_LENGTH))
        memcpy(manifest->digest.hex, name, DIGEST_HEX_LENGTH);
    if (read_json(reader, path, &manifest->digest, &configuration, err) < 0 ||
        read_configuration(reader, configuration, layers, err) < 0)
        return -1;
    for (size_t i = 0; i < count_of(layers); i++)
        manifest->layers[i].path = layers->members[i].value->text ? layers->members[i].value->text : "";
    return 0;
}

int manifest_of_layout(const struct source *source, const char *tag, struct manifest *manifest, struct error *err)
{
    const struct manifest_reader reader = {
        .source = source, .arena = source->arena, .blobs = LAYOUT_BLOBS, .manifest = manifest};
    const struct node *index = NULL;
    bool is_saved = source_has(source, "manifest.json");
    if (!is_saved && !source_has(source, "index.json"))
        return fail(err, ERROR_BAD_IMAGE,
                    "it has neither index.json nor manifest.json, so it is truncated or not an image; give a root's "
                    "folder or tar without a prefix");
    if (source_has(source, "index.json") && read_json(&reader, "index.json", &(struct digest){0}, &index, err) < 0)
        return -1;
    if (count_of(node_get(index, "manifests")))
        return read_index(&reader, index, tag, err);
    return is_saved ? read_saved(&reader, tag, err) : fail(err, ERROR_BAD_IMAGE, "its index.json lists no image");
}

int manifest_of_pull(const struct source *source, struct manifest *manifest, struct error *err)
{
    const struct manifest_reader reader = {.source = source, .arena = source->arena, .blobs = "", .manifest = manifest};
    const struct node *root;
    if (read_json(&reader, "manifest.json", &manifest->digest, &root, err) < 0)
        return -1;
    return read_manifest(&reader, root, err);
}
