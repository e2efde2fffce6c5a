#include "cmd/init/tree_upload.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "cmd/init/identity.h"
#include "cmd/init/paths.h"
#include "runtime/base/files.h"
#include "runtime/base/path.h"

static void fail_to_write(struct tree_upload *tree, const char *entry)
{
    int cause = errno;
    tree->cause = cause == EXDEV || cause == ENOTSUP ? EBADMSG : cause;
    tree->fault = xformat("cannot write \"%.300s%s%.300s\": %s", tree->path, *entry ? "/" : "", entry,
                          tree_writer_explain(cause));
}

static void fail_to_read(struct tree_upload *tree, const char *why)
{
    tree->cause = EBADMSG;
    tree->fault = xformat("the body is not a tar that can be unpacked: %s", why);
}

static void begin(struct tree_upload *tree, const struct frame *frame)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct location top;
    tree->path = xformat("%s", init_take_text(&arena, frame));
    if (path_locate(&arena, tree->path, LAST_LINK_FOLLOWED, 0755, &top) < 0) {
        fail_to_write(tree, "");
        return;
    }
    AUTO_CLOSE int parent = top.parent;
    tree->starts_at_root = strcmp(top.path, "/") == 0;
    int cause = mkdirat(parent, top.name, 0755) < 0 ? errno : 0;
    int fd = open_directory_nofollow(parent, top.name);
    if (fd >= 0) {
        tree_writer_begin(&tree->writer, fd, false);
        return;
    }
    errno = errno == ENOENT && cause ? cause : errno;
    fail_to_write(tree, "");
}

static int write_item(struct tree_upload *tree, enum tar_item item)
{
    CLEANUP(arena_free) struct arena arena = {0};
    if (item == TAR_ENTRY && tree->starts_at_root &&
        path_is_protected(path_clean(&arena, arena_format(&arena, "/%s", tree->reader.entry.path)))) {
        errno = EACCES;
        return -1;
    }
    return tree_writer_take(&tree->writer, &tree->reader, item);
}

static void unpack(struct tree_upload *tree, struct bytes input)
{
    enum tar_item item;
    while (!tree->cause && (item = tar_read(&tree->reader, &input)) != TAR_NEEDS_MORE) {
        if (item == TAR_MALFORMED)
            fail_to_read(tree, tree->reader.fault);
        else if (write_item(tree, item) < 0)
            fail_to_write(tree, tree->reader.entry.path);
    }
}

void tree_upload_take_frame(struct tree_upload *tree, const struct frame *frame)
{
    if (frame->kind != FRAME_FILE_BEGIN && frame->kind != FRAME_FILE_DATA && frame->kind != FRAME_FILE_END)
        return;
    identity_use_job_user();
    if (frame->kind == FRAME_FILE_BEGIN)
        begin(tree, frame);
    else if (frame->kind == FRAME_FILE_DATA)
        unpack(tree, (struct bytes){.data = frame->body, .length = frame->length});
    else if (!tree->reader.has_ended)
        fail_to_read(tree, "it is cut short, or compressed");
    else if (tree_writer_finish(&tree->writer) < 0)
        fail_to_write(tree, "");
}

void tree_upload_free(struct tree_upload *tree)
{
    if (!tree->path)
        return;
    identity_use_job_user();
    tree_writer_free(&tree->writer);
    identity_use_own();
    tar_reader_free(&tree->reader);
    free_pointer(&tree->path);
    free_pointer(&tree->fault);
}
