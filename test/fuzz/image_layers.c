/*
 * The entries of an image's layers, applied to a real directory. As in the unpacker, that is the process's root
 * meanwhile, so this target needs root.
 *
 * Each line of the input is an entry, `KIND NAME [LINK]`, and an empty line starts the next layer. The kinds are those
 * of `ls -l`, with h for a hard link. Every entry asks for the set-id bits.
 */
#include <archive_entry.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cmd/image/stream.h"
#include "cmd/image/tree.h"
#include "runtime/base/files.h"
#include "test/fuzz/targets.h"

enum { LAYERS_MAX = 3 };

static int real_root = -1, real_directory = -1;

static void leave_root(void)
{
    CHECK(real_root < 0 || (fchdir(real_root) == 0 && chroot(".") == 0 && fchdir(real_directory) == 0));
    close_fd(&real_root);
    close_fd(&real_directory);
}

/* The sanitizers call these before a report, which needs the real root for its symbols and to save the input. */
void __asan_on_error(void) __attribute__((alias("leave_root")));   // NOLINT(*reserved-identifier,cert-dcl*)
void __ubsan_on_report(void) __attribute__((alias("leave_root"))); // NOLINT(*reserved-identifier,cert-dcl*)

static void write_entry(struct archive *tar, struct bytes line)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct bytes kind = take_until(&line, ' '), name = take_until(&line, ' ');
    const char *link = arena_copy(&arena, line.data, line.length);
    int letter = kind.length ? kind.data[0] : '-';
    mode_t type = letter == 'd'   ? S_IFDIR
                  : letter == 'l' ? S_IFLNK
                  : letter == 'p' ? S_IFIFO
                  : letter == 'c' ? S_IFCHR
                                  : S_IFREG;
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, arena_copy(&arena, name.data, name.length));
    archive_entry_set_mode(entry, type | 06755);
    archive_entry_set_size(entry, letter == '-' ? (la_int64_t)line.length : 0);
    archive_entry_set_symlink(entry, letter == 'l' ? link : NULL);
    archive_entry_set_hardlink(entry, letter == 'h' ? link : NULL);
    if (archive_write_header(tar, entry) >= ARCHIVE_WARN && letter == '-')
        archive_write_data(tar, line.data, line.length);
    archive_entry_free(entry);
}

static struct blob write_layer(struct bytes *rest)
{
    int fd = memfd_create("layer", MFD_CLOEXEC);
    struct archive *tar = archive_write_new();
    archive_write_set_format_gnutar(tar);
    archive_write_set_bytes_per_block(tar, 0);
    CHECK(archive_write_open_fd(tar, fd) == ARCHIVE_OK);
    for (struct bytes line; (line = take_until(rest, '\n')).length;)
        write_entry(tar, line);
    archive_write_free(tar);
    return (struct blob){fd, 0, (uint64_t)lseek(fd, 0, SEEK_END)};
}

static int check_harmless(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)path, (void)kind, (void)place;
    CHECK(!S_ISCHR(status->st_mode) && (!S_ISREG(status->st_mode) || !(status->st_mode & (S_ISUID | S_ISGID))));
    return 0;
}

static int apply(struct tree *tree, struct blob layer, const char *root, struct error *err)
{
    CLEANUP(stream_close) struct stream stream;
    if (stream_open(&stream, layer, err) < 0 || stream_open_tar(&stream, err) < 0)
        return -1;
    real_root = open("/", O_PATH | O_CLOEXEC);
    real_directory = open(".", O_PATH | O_CLOEXEC);
    CHECK(real_root >= 0 && real_directory >= 0 && chdir(root) == 0 && chroot(".") == 0);
    int outcome = tree_apply_layer(tree, stream.tar, tree->entries == 0, err);
    leave_root();
    return outcome;
}

void fuzz_layers(const char *bytes, size_t length)
{
    /* An entry can open up the root's mode, so it lies in a directory that stays closed. */
    char scratch[] = "/dev/shm/runtier-fuzz-XXXXXX";
    CHECK(mkdtemp(scratch));
    AUTO_FREE char *root = xformat("%s/root", scratch);
    CHECK(mkdir(root, 0755) == 0);
    struct bytes rest = {bytes, length};
    struct tree tree = {0};
    struct error err = {0};
    int outcome = 0;
    for (int i = 0; i < LAYERS_MAX && rest.length && outcome == 0; i++) {
        struct blob layer = write_layer(&rest);
        outcome = apply(&tree, layer, root, &err);
        close(layer.fd);
    }
    if (outcome < 0)
        check_refusal(&err);
    nftw(root, check_harmless, 16, FTW_PHYS);
    CHECK(remove_tree(AT_FDCWD, scratch) == 0);
}
