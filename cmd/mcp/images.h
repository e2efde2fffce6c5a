/* Every job returns all the images in the workspace. This module picks those that the model has not been shown yet. */
#pragma once

#include "runtime/base/digest.h"
#include "runtime/base/json.h"

enum { IMAGES_SHOWN_MAX = 8 };

/* Digests of the name and contents of each image that was in the workspace after the last job. Zeroed, it is empty. */
struct seen_images {
    struct buffer seen;
};

struct attachments {
    struct {
        const char *type, *bytes; /* borrowed */
        size_t length;
    } images[IMAGES_SHOWN_MAX];
    size_t count;
};

/* Returns the media type that the first bytes show, or NULL if this is not an image that can be attached. */
const char *image_type(const char *bytes, size_t length);
void attachments_add(struct attachments *attachments, const char *bytes, size_t length);
void seen_images_add(struct seen_images *seen_images, const char *path, const char *bytes, size_t length);
/* Adds the result's new images to `attachments`, with their bytes in the arena, and mentions them in `text`. */
void seen_images_update(struct seen_images *seen_images, struct arena *arena, const struct node *result,
                        struct attachments *attachments, struct buffer *text);
/* The same for the images among a notebook job's displays and value. */
void attachments_add_displayed(struct attachments *attachments, struct arena *arena, const struct node *result,
                               struct buffer *text);
/* Writes the images as content blocks of a tool result. */
void attachments_write(struct json *json, const struct attachments *attachments);
