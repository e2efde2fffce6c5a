/* Finds the files that make up an image, whether they are in a directory or in a tar. */
#pragma once

#include "cmd/image/stream.h"

struct source {
    struct arena *arena;
    bool is_directory;
    struct blob file; /* unused if the source is a directory */
    struct archive_member *members;
    size_t member_count;
};

/* Opens the source file. Input from a pipe is first copied to a temporary file, since it is read more than once. */
int source_open_file(struct source *source, struct error *err);
/* Returns whether the source file begins like a saved image rather than like a root file system. */
bool source_is_image_archive(const struct source *source);
/* Records the offset and size of each member of the source file. */
int source_index_archive(struct source *source, struct error *err);

bool source_has(const struct source *source, const char *path);
/* Close the blob with source_release. */
int source_find(const struct source *source, const char *path, struct blob *blob, struct error *err);
void source_release(const struct source *source, struct blob blob);
