#include "cmd/mcp/images.h"

#include <string.h>

#include "runtime/base/text.h"
#include "server/protocol/tool_channel.h"

enum { UNSHOWN_LISTED_MAX = 20 };

const char *image_type(const char *bytes, size_t length)
{
    static const struct {
        const char *type, *magic;
        size_t at;
    } formats[] = {
        {"image/png", "\x89PNG\r\n\x1a\n", 0},
        {"image/jpeg", "\xff\xd8\xff", 0},
        {"image/gif", "GIF87a", 0},
        {"image/gif", "GIF89a", 0},
        {"image/webp", "WEBPVP8", 8},
    };
    for (size_t i = 0; length >= 16 && length <= TOOL_READ_MAX && i < COUNT_OF(formats); i++)
        if (memcmp(bytes + formats[i].at, formats[i].magic, strlen(formats[i].magic)) == 0)
            return formats[i].type;
    return NULL;
}

static struct digest identify(const char *path, const char *bytes, size_t length)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    digest_add_text(&hash, path);
    digest_add_piece(&hash, bytes, length);
    return digest_finish(&hash);
}

void album_note(struct album *album, const char *path, const char *bytes, size_t length)
{
    buffer_format(&album->seen, "%s ", identify(path, bytes, length).hex);
}

void gallery_add(struct gallery *gallery, const char *bytes, size_t length)
{
    gallery->images[gallery->count].type = image_type(bytes, length);
    gallery->images[gallery->count].bytes = bytes;
    gallery->images[gallery->count++].length = length;
}

void album_update(struct album *album, struct arena *arena, const struct node *result, struct gallery *gallery,
                  struct buffer *text)
{
    const struct node *files = node_get(result, "files");
    AUTO_BUFFER struct buffer before = album->seen;
    size_t unshown = 0;
    album->seen = (struct buffer){0};
    for (size_t i = 0; files && i < files->count; i++) {
        const struct node *file = files->members[i].value, *encoded = node_get(file, "base64");
        const struct node *contents = encoded ? encoded : node_get(file, "text");
        const char *path = node_text(file, "path", ""), *bytes = contents ? contents->text : NULL;
        size_t length = contents ? contents->length : 0;
        if (!bytes || (encoded && !(bytes = base64_to_bytes(arena, bytes, length, &length))))
            continue;
        album_note(album, path, bytes, length);
        if (strstr(buffer_text(&before), album->seen.data + album->seen.length - (DIGEST_HEX_LENGTH + 1)))
            continue;
        const char *fault = NULL;
        if (length > TOOL_READ_MAX)
            fault = "it is over 3Mi, so save a smaller one";
        else if (!image_type(bytes, length))
            fault = "it is not a PNG, JPEG, GIF or WebP image";
        else if (gallery->count == IMAGES_SHOWN_MAX)
            fault = "there are too many, so use read_file";
        if (!fault) {
            gallery_add(gallery, bytes, length);
            buffer_format(text, "\nThe image %s was saved, and is attached.", PRINTABLE(path));
        } else if (unshown++ < UNSHOWN_LISTED_MAX) {
            buffer_format(text, "\n%s was saved, but is not attached: %s.", PRINTABLE(path), fault);
        }
    }
    if (unshown > UNSHOWN_LISTED_MAX)
        buffer_format(text, "\nNor are %zu more.", unshown - UNSHOWN_LISTED_MAX);
}

void gallery_write(struct json *json, const struct gallery *gallery)
{
    for (size_t i = 0; i < gallery->count; i++) {
        json_object(json, NULL);
        json_string(json, "type", "image");
        json_string(json, "mimeType", gallery->images[i].type);
        json_base64(json, "data", gallery->images[i].bytes, gallery->images[i].length);
        json_object_end(json);
    }
}
