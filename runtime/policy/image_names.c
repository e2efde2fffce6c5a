#include "runtime/policy/image_names.h"

#include <fnmatch.h>
#include <string.h>

#include "runtime/base/text.h"
#include "runtime/policy/policy.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

bool digest_parse(const char *text, struct digest *digest)
{
    const size_t prefix = strlen(DIGEST_PREFIX);
    if (!starts_with(text, DIGEST_PREFIX) || !is_hex(text + prefix, DIGEST_HEX_LENGTH) ||
        text[prefix + DIGEST_HEX_LENGTH])
        return false;
    memcpy(digest->hex, text + prefix, sizeof(digest->hex));
    return true;
}

bool image_reference_digest(const char *reference, struct digest *digest)
{
    const char *at = strchr(reference, '@');
    return digest_parse(at ? at + 1 : reference, digest);
}

bool image_name_is_valid(const char *name)
{
    struct digest digest;
    const char *end = name + strspn(name, ALPHANUMERIC "._-+:/");
    return strspn(name, ALPHANUMERIC) > 0 && strlen(name) <= IMAGE_NAME_MAX && strcmp(name, HOST_IMAGE) != 0 &&
           !starts_with(name, DIGEST_PREFIX) && (!*end || (*end == '@' && digest_parse(end + 1, &digest)));
}

const char *image_entry_fault(const char *entry)
{
    struct digest digest;
    bool means_digest = starts_with(entry, DIGEST_PREFIX) || strstr(entry, "@" DIGEST_PREFIX);
    return means_digest && !image_reference_digest(entry, &digest)
               ? "a digest is " DIGEST_PREFIX " and all 64 of its lower-case hex digits; see `runtier image list`"
               : NULL;
}

const struct named_image *catalog_find(const struct image_catalog *catalog, const char *name)
{
    for (size_t i = 0; catalog && i < catalog->count; i++)
        if (strcmp(catalog->items[i].name, name) == 0)
            return &catalog->items[i];
    return NULL;
}

struct digest catalog_resolve(const struct image_catalog *catalog, const char *reference)
{
    struct digest digest = {0};
    if (!catalog || !image_reference_digest(reference, &digest)) {
        const struct named_image *named = catalog_find(catalog, reference);
        return named ? named->digest : digest;
    }
    /* The digest that a registry shows for a tag is often that of an index, from which one image was pulled. */
    for (size_t i = 0; i < catalog->count; i++)
        if (strcmp(catalog->items[i].pulled.hex, digest.hex) == 0)
            return catalog->items[i].digest;
    return digest;
}

struct names catalog_names_of(struct arena *arena, const struct image_catalog *catalog, const struct digest *digest)
{
    struct names names = {0};
    for (size_t i = 0; catalog && i < catalog->count; i++)
        if (strcmp(catalog->items[i].digest.hex, digest->hex) == 0)
            names_add(arena, &names, catalog->items[i].name);
    return names;
}

bool image_is_covered(const struct image_catalog *catalog, const char *reference, const char *entry)
{
    struct digest image = catalog_resolve(catalog, reference), stated;
    if (strcmp(reference, entry) == 0)
        return true;
    if (image_reference_digest(entry, &stated)) {
        stated = catalog_resolve(catalog, entry);
        return image.hex[0] && strcmp(image.hex, stated.hex) == 0;
    }
    /* In NAME@DIGEST the caller can write any name, so that name is not matched against the policy. */
    if (!image_reference_digest(reference, &stated) && fnmatch(entry, reference, 0) == 0)
        return true;
    for (size_t i = 0; catalog && i < catalog->count; i++)
        if (strcmp(catalog->items[i].digest.hex, image.hex) == 0 && fnmatch(entry, catalog->items[i].name, 0) == 0)
            return true;
    return false;
}
