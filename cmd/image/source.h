/* The files that an image comes in, whether they lie in a directory or in a tar. */
#pragma once

#include "cmd/image/stream.h"

struct source {
    struct arena *arena;
    bool is_directory;
    struct blob file; /* unless it is a directory */
    struct archive_member *members;
    size_t member_count;
};

/* Takes the source file. What comes through a pipe is first put aside, since it is read more than once. */
int source_open_file(struct source *source, struct error *err);
/* Whether that file begins like a saved image rather than like a root. */
bool source_is_image_archive(const struct source *source);
/* Finds where each member of that file lies. */
int source_index_archive(struct source *source, struct error *err);

bool source_has(const struct source *source, const char *path);
/* Close the blob with source_release. */
int source_find(const struct source *source, const char *path, struct blob *blob, struct error *err);
void source_release(const struct source *source, struct blob blob);
