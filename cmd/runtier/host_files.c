#include "cmd/runtier/host_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/base/path.h"

static int fail_source(const struct field *flag, const char *source, struct error *err)
{
    return field_fail(flag, err, "cannot read %.300s: %s", source, strerror(errno));
}

/* Reads a pipe, as from <(command), or a kernel file. The size of either is not known until it has been read. */
static int add_unmeasurable(struct request *request, const struct field *flag, const char *source,
                            struct input_file file, struct error *err)
{
    AUTO_BUFFER struct buffer contents = {0};
    if (read_file(AT_FDCWD, source, REQUEST_BYTES_MAX, &contents, err) < 0)
        return fail_as(err, err->code == ERROR_TOO_LARGE ? ERROR_TOO_LARGE : ERROR_INVALID_REQUEST, "%s", flag->key);
    file.contents = (struct bytes){arena_copy(&request->arena, contents.data, contents.length), contents.length};
    return request_add_file(request, flag, file, err);
}

/*
 * A symlink is copied as a symlink. An earlier job may have made it, and following it could expose any file of the
 * host.
 */
static int add_link(struct request *request, const struct field *flag, const char *source, struct input_file file,
                    struct error *err)
{
    char target[PATH_MAX];
    ssize_t length = readlink(source, target, sizeof(target));
    if (length < 0)
        return fail_source(flag, source, err);
    file.type = FILE_LINK;
    file.attributes.has_mode = false;
    file.contents = (struct bytes){arena_copy(&request->arena, target, (size_t)length), (size_t)length};
    return request_add_file(request, flag, file, err);
}

static int add_source(struct request *request, const struct field *flag, const char *source, const char *path,
                      bool named, struct error *err)
{
    struct arena *arena = &request->arena;
    struct stat status;
    if (fstatat(AT_FDCWD, source, &status, named ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return fail_source(flag, source, err);
    /* The mode and time of a pipe say nothing about what comes through it. */
    bool is_special = !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode);
    struct input_file file = {.path = path, .attributes = is_special ? (struct attributes){0} : attributes_of(&status)};
    if (is_special && !named)
        return field_fail(flag, err,
                          "%.300s is a pipe, socket or device inside a directory; remove it, or copy the "
                          "files one by one",
                          source);
    if (S_ISLNK(status.st_mode))
        return add_link(request, flag, source, file, err);
    /* Files in /proc and /sys have no blocks, and report a size of at most a page whatever they hold. */
    if (S_ISREG(status.st_mode) && (status.st_blocks > 0 || status.st_size > 65536)) {
        file.host_path = source;
        file.contents.length = (size_t)status.st_size;
        return request_add_file(request, flag, file, err);
    }
    if (!S_ISDIR(status.st_mode))
        return add_unmeasurable(request, flag, source, file, err);

    struct names entries;
    if (list_directory(arena, AT_FDCWD, arena_format(arena, "%s/.", source), &entries) < 0)
        return fail_source(flag, source, err);
    file.type = FILE_DIRECTORY;
    file.path = path_clean(arena, path);
    if (file.path[0] && request_add_file(request, flag, file, err) < 0)
        return -1;
    for (size_t i = 0; i < entries.count; i++)
        if (add_source(request, flag, arena_format(arena, "%s/%s", source, entries.items[i]),
                       arena_format(arena, "%s/%s", path, entries.items[i]), false, err) < 0)
            return -1;
    return 0;
}

static int add_value(struct request *request, const struct field *flag, struct error *err)
{
    struct arena *arena = &request->arena;
    char *source = arena_string(arena, flag->node->text);
    char *colon = access(source, F_OK) == 0 ? NULL : strrchr(source, ':');
    const char *path = "";
    if (colon) {
        *colon = '\0';
        path = colon + 1;
    }
    if (!*path || path[strlen(path) - 1] == '/') {
        const char *name = basename(path_clean(arena, source));
        path = arena_format(arena, "%s%s", path, *name && strcmp(name, "..") != 0 ? name : ".");
    }
    return add_source(request, flag, source, path, true, err);
}

int host_files_add(struct request *request, const struct document *flags, const struct names *values, struct error *err)
{
    size_t earlier = request->file_count, kept = 0;
    for (size_t i = 0; i < values->count; i++) {
        struct field flag = field_of_text(flags, "--file", values->items[i]);
        if (add_value(request, &flag, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < request->file_count; i++) {
        bool replaced = false;
        for (size_t later = earlier; i < earlier && later < request->file_count && !replaced; later++)
            replaced = strcmp(request->files[i].path, request->files[later].path) == 0;
        request->directory_count -= replaced && request->files[i].type == FILE_DIRECTORY;
        if (!replaced)
            request->files[kept++] = request->files[i];
    }
    request->file_count = kept;
    return 0;
}
