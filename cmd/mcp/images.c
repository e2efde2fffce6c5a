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

void seen_images_add(struct seen_images *seen_images, const char *path, const char *bytes, size_t length)
{
    buffer_format(&seen_images->seen, "%s ", identify(path, bytes, length).hex);
}

void attachments_add(struct attachments *attachments, const char *bytes, size_t length)
{
    attachments->images[attachments->count].type = image_type(bytes, length);
    attachments->images[attachments->count].bytes = bytes;
    attachments->images[attachments->count++].length = length;
}

void seen_images_update(struct seen_images *seen_images, struct arena *arena, const struct node *result,
                        struct attachments *attachments, struct buffer *text)
{
    const struct node *files = node_get(result, "files");
    AUTO_BUFFER struct buffer before = seen_images->seen;
    size_t unshown = 0;
    seen_images->seen = (struct buffer){0};
    for (size_t i = 0; files && i < files->count; i++) {
        const struct node *file = files->members[i].value, *encoded = node_get(file, "base64");
        const struct node *contents = encoded ? encoded : node_get(file, "text");
        const char *path = node_text(file, "path", ""), *bytes = contents ? contents->text : NULL;
        size_t length = contents ? contents->length : 0;
        if (!bytes || (encoded && !(bytes = base64_to_bytes(arena, bytes, length, &length))))
            continue;
        seen_images_add(seen_images, path, bytes, length);
        if (strstr(buffer_text(&before), seen_images->seen.data + seen_images->seen.length - (DIGEST_HEX_LENGTH + 1)))
            continue;
        const char *fault = NULL;
        if (length > TOOL_READ_MAX)
            fault = "it is over 3Mi, so save a smaller one";
        else if (!image_type(bytes, length))
            fault = "it is not a PNG, JPEG, GIF or WebP image";
        else if (attachments->count == IMAGES_SHOWN_MAX)
            fault = "there are too many, so use read_file";
        if (!fault) {
            attachments_add(attachments, bytes, length);
            buffer_format(text, "\nThe image %s was saved, and is attached.", PRINTABLE(path));
        } else if (unshown++ < UNSHOWN_LISTED_MAX) {
            buffer_format(text, "\n%s was saved, but is not attached: %s.", PRINTABLE(path), fault);
        }
    }
    if (unshown > UNSHOWN_LISTED_MAX)
        buffer_format(text, "\nNor are %zu more.", unshown - UNSHOWN_LISTED_MAX);
}

static bool is_attached(const struct attachments *attachments, const char *bytes, size_t length)
{
    for (size_t i = 0; i < attachments->count; i++)
        if (attachments->images[i].length == length && memcmp(attachments->images[i].bytes, bytes, length) == 0)
            return true;
    return false;
}

void attachments_add_displayed(struct attachments *attachments, struct arena *arena, const struct node *result,
                               struct buffer *text)
{
    const struct node *displays = node_get(result, "displays");
    size_t count = displays ? displays->count : 0, unshown = 0;
    for (size_t i = 0; i <= count; i++) {
        const struct node *bundle = i < count ? displays->members[i].value : node_get(result, "value");
        const char *encoded = node_text(bundle, "image/png", node_text(bundle, "image/jpeg", NULL)), *bytes;
        size_t length;
        /* A figure that is the last expression is both the value and a display. */
        if (!encoded || !(bytes = base64_to_bytes(arena, encoded, strlen(encoded), &length)) ||
            is_attached(attachments, bytes, length))
            continue;
        if (image_type(bytes, length) && attachments->count < IMAGES_SHOWN_MAX)
            attachments_add(attachments, bytes, length);
        else
            unshown++;
    }
    if (attachments->count)
        buffer_format(text, "\nFigures attached: %zu.", attachments->count);
    if (unshown)
        buffer_format(text,
                      "\nFigures not attached: %zu. Show at most %d in a call, each a PNG or JPEG of at most 3Mi.",
                      unshown, IMAGES_SHOWN_MAX);
}

void attachments_write(struct json *json, const struct attachments *attachments)
{
    for (size_t i = 0; i < attachments->count; i++) {
        json_object(json, NULL);
        json_string(json, "type", "image");
        json_string(json, "mimeType", attachments->images[i].type);
        json_base64(json, "data", attachments->images[i].bytes, attachments->images[i].length);
        json_object_end(json);
    }
}
