/* Starts the unpacker and serves its requests. The unpacker can write to nothing but the new image. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bundles/images/image_record.h"
#include "bundles/images/owners.h"
#include "bundles/images/unpacker_protocol.h"
#include "cmd/runtier/image_import.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/base/process.h"
#include "runtime/base/sockets.h"
#include "runtime/base/text.h"

#define ERASE_LINE "\r\033[K"

struct unpacking {
    const struct import_source *source;
    struct staging staging;
    struct child unpacker;
    int socket;
    struct digest digest;
    int stored; /* keeps the image from being removed, if the store already has it */
    bool on_terminal;
};

static int start_unpacker(struct unpacking *unpacking, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const char *program = helper_path(&arena, "runtier-image");
    int dir = unpacking->staging.fd, ends[2];
    if (access(program, X_OK) < 0)
        return fail(err, ERROR_SYSTEM, "the helper %s is missing; run make, or install runtier again", program);
    if (make_directories(dir, STORE_ROOTFS, 0755, err) < 0)
        return -1;
    AUTO_CLOSE int root = openat(dir, STORE_ROOTFS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int record = openat(dir, STORE_RECORD, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (root < 0 || record < 0 || fchown(root, STORE_FIRST_ID, STORE_FIRST_ID) < 0)
        return fail_errno(err, "cannot make the image's directory");
    AUTO_CLOSE int users = store_user_namespace();
    if (users < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot make the unpacker's user namespace and socket");
    AUTO_CLOSE int its_end = ends[1];
    unpacking->socket = ends[0];
    int outcome =
        child_start(&unpacking->unpacker, KEYS(program, unpacking->source->form, unpacking->source->tag), -1,
                    (const int[]){its_end, root, users, record}, UNPACKER_FD_END - UNPACKER_SOCKET, false, err);
    unpacking->unpacker.name = "the unpacker";
    return outcome;
}

/* Only a regular file beneath the directory is ever opened for reading. */
static int open_member(int dir, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    struct stat status;
    AUTO_CLOSE int found = (int)syscall(SYS_openat2, dir, path, &how, sizeof(how));
    if (found < 0 || fstat(found, &status) < 0)
        return -1;
    AUTO_FREE char *again = xformat("/proc/self/fd/%d", found);
    errno = EXDEV;
    return S_ISREG(status.st_mode) ? open(again, O_RDONLY | O_CLOEXEC) : -1;
}

static void answer(int socket, int refusal, int fd)
{
    send_with_fds(socket, &refusal, sizeof(refusal), &fd, fd >= 0);
}

/* The unpacker is never given a directory's descriptor, which would be a way out of its root. */
static int open_requested(const struct unpacking *unpacking, const struct unpacker_message *message)
{
    struct stat status;
    int source = unpacking->source->fd;
    if (message->kind == ASK_MEMBER)
        return open_member(source, message->text);
    if (message->kind == ASK_SCRATCH)
        return openat(unpacking->staging.fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    errno = EISDIR;
    return fstat(source, &status) < 0 || S_ISDIR(status.st_mode) ? -1 : fcntl(source, F_DUPFD_CLOEXEC, 0);
}

static void show_progress(const struct unpacker_message *message)
{
    fprintf(stderr, ERASE_LINE "%.40s: %" PRIu64 " MiB", PRINTABLE(message->text), message->done >> 20);
    if (message->total)
        fprintf(stderr, " of %" PRIu64, message->total >> 20);
}

static int handle(struct unpacking *unpacking, const struct unpacker_message *message, struct error *err)
{
    if (message->kind == TELL_PROGRESS) {
        if (unpacking->on_terminal)
            show_progress(message);
    } else if (message->kind == ASK_SOURCE || message->kind == ASK_MEMBER || message->kind == ASK_SCRATCH) {
        AUTO_CLOSE int fd = open_requested(unpacking, message);
        answer(unpacking->socket, fd < 0 ? errno : 0, fd);
    } else if (message->kind == ASK_STORED && !unpacking->digest.hex[0] &&
               digest_parse(message->text, &unpacking->digest)) {
        /* The whole pipe has been read by now. If tar failed, the partial folder must not be stored as an image. */
        if (unpacking->source->producer && child_finish(unpacking->source->producer, err) < 0)
            return -1;
        unpacking->stored = store_hold(unpacking->staging.store, &unpacking->digest);
        answer(unpacking->socket, unpacking->stored < 0 ? ENOENT : 0, -1);
    } else {
        bool is_about_input = message->code == ERROR_BAD_IMAGE || message->code == ERROR_TOO_LARGE;
        return fail(err, is_about_input ? (enum error_code)message->code : ERROR_SYSTEM, "%s", message->text);
    }
    return 0;
}

static int serve(struct unpacking *unpacking, struct error *err)
{
    struct unpacker_message message;
    while (await_readable(unpacking->socket, err) == 0) {
        if (recv(unpacking->socket, &message, sizeof(message), 0) != (ssize_t)sizeof(message)) {
            close_fd(&unpacking->socket);
            return child_finish(&unpacking->unpacker, err);
        }
        message.text[sizeof(message.text) - 1] = '\0';
        if (handle(unpacking, &message, err) < 0)
            return -1;
    }
    return -1;
}

static int commit(struct unpacking *unpacking, struct named_image *named, struct error *err)
{
    CLEANUP(arena_free) struct arena arena = {0};
    struct image_record record;
    const struct staging *staging = &unpacking->staging;
    named->digest = unpacking->digest;
    if (unpacking->stored >= 0)
        return store_commit(staging->store, NULL, named, err);
    if (!named->digest.hex[0])
        return fail(err, ERROR_SYSTEM, "the unpacker gave no digest");
    if (unpacking->on_terminal)
        fputs(ERASE_LINE "Writing to disk", stderr);
    return image_record_read(&arena, staging->fd, &record, err) < 0 ? -1
                                                                    : store_commit(staging->store, staging, named, err);
}

int image_unpack(const struct store *store, const struct import_source *source, struct named_image *named,
                 bool *existed, struct error *err)
{
    struct unpacking unpacking = {
        .source = source, .unpacker = CHILD_NONE, .socket = -1, .stored = -1, .on_terminal = isatty(STDERR_FILENO)};
    bool done = staging_begin(&unpacking.staging, store, err) == 0 && start_unpacker(&unpacking, err) == 0 &&
                serve(&unpacking, err) == 0 && commit(&unpacking, named, err) == 0;
    *existed = unpacking.stored >= 0;
    child_kill(&unpacking.unpacker);
    close_fd(&unpacking.socket);
    close_fd(&unpacking.stored);
    staging_end(&unpacking.staging);
    if (unpacking.on_terminal)
        fputs(ERASE_LINE, stderr);
    return done ? 0 : -1;
}
