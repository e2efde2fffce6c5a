/* Every job returns all the workspace's images. This picks those that the model has not had yet. */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/base/json.h"

enum { IMAGES_SHOWN_MAX = 8 };

/* What was in the workspace after the last job, as digests of name and contents. Zeroed, it is empty. */
struct album {
    struct buffer seen;
};

struct gallery {
    struct {
        const char *type, *bytes; /* borrowed */
        size_t length;
    } images[IMAGES_SHOWN_MAX];
    size_t count;
};

/* The media type that the bytes begin as, or NULL if they are no image that can be shown. */
const char *image_type(const char *bytes, size_t length);
void album_note(struct album *album, const char *path, const char *bytes, size_t length);
/* Puts the result's new images in the gallery, with their bytes in the arena, and names them in `text`. */
void album_update(struct album *album, struct arena *arena, const struct node *result, struct gallery *gallery,
                  struct buffer *text);
void gallery_add(struct gallery *gallery, const char *bytes, size_t length);
/* As blocks of a tool's result. */
void gallery_write(struct json *json, const struct gallery *gallery);
