#include "runtime/base/path.h"

#include <limits.h>
#include <string.h>

#include "runtime/base/text.h"

char *path_clean(struct arena *arena, const char *path)
{
    char *clean = arena_alloc(arena, strlen(path) + 1, 1);
    size_t used = 0;
    if (path[0] == '/')
        clean[used++] = '/';
    while (*path) {
        size_t length = strcspn(path, "/");
        if (length > 1 || (length == 1 && path[0] != '.')) {
            if (used && clean[used - 1] != '/')
                clean[used++] = '/';
            memcpy(clean + used, path, length);
            used += length;
        }
        path += length + (path[length] == '/');
    }
    return clean;
}

bool path_is_within(const char *path, const char *root)
{
    size_t length = strlen(root);
    return strncmp(path, root, length) == 0 && (strcmp(root, "/") == 0 || !path[length] || path[length] == '/');
}

const char *path_after(const char *path, const char *root)
{
    if (strcmp(root, "/") == 0)
        return strcmp(path, "/") == 0 ? "" : path;
    return path + strlen(root);
}

bool path_has_dot_dot(const char *path)
{
    for (const char *at = path; (at = strstr(at, "..")); at++)
        if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/'))
            return true;
    return false;
}

const char *path_workspace_fault(const char *path)
{
    size_t length = strlen(path);
    if (length == 0)
        return "names no file";
    if (path[0] == '/')
        return "is absolute; give a path relative to the workspace";
    if (path_has_dot_dot(path))
        return "leaves the workspace; remove the \"..\"";
    if (length > WORKSPACE_PATH_MAX)
        return "is longer than 1024 bytes";
    if (!utf8_is_valid(path, length))
        return "is not valid UTF-8";
    for (size_t depth = 1;; depth++) {
        size_t name_length = strcspn(path, "/");
        if (name_length == 0 || (name_length == 1 && path[0] == '.'))
            return "has an empty component";
        if (name_length > NAME_MAX)
            return "has a component longer than 255 bytes";
        if (depth > WORKSPACE_DEPTH_MAX)
            return "is more than 32 levels deep";
        if (!path[name_length])
            return NULL;
        path += name_length + 1;
    }
}
