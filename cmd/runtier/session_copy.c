#include "cmd/runtier/session_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cmd/runtier/local_tree.h"
#include "cmd/runtier/verbs.h"
#include "runtime/base/clock.h"
#include "runtime/base/files.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/nonblocking_output.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/base/tree_writer.h"
#include "runtime/policy/attribute_fields.h"
#include "server/client/client.h"

enum { STDIN_PIECE_BYTES = 128 * 1024 };

struct copy {
    struct arena *arena;
    const char *server, *session, *remote, *local;
    bool reader_has_left;
    bool uses_stdio; /* the local side is "-" */
    int cancel;
    uint64_t bytes, skipped;
};

static struct client_request request_for(const struct copy *copy, const char *method, const char *path,
                                         const char *query)
{
    AUTO_BUFFER struct buffer url = {0};
    buffer_add(&url, "/v1/sessions/");
    url_append(&url, copy->session, false);
    buffer_add(&url, "/files/");
    url_append(&url, path, false);
    return (struct client_request){.server = copy->server,
                                   .method = method,
                                   .path = arena_format(copy->arena, "%s%s", url.data, query),
                                   .cancel = copy->cancel};
}

struct remote_status {
    bool is_directory;
    struct attributes attributes;
};

static int stat_remote(const struct copy *copy, struct remote_status *status, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct client_request request = request_for(copy, "GET", copy->remote, "?op=stat&follow=true");
    const struct document document = {.code = ERROR_SERVER_UNAVAILABLE, .arena = copy->arena};
    const struct node *answer;
    if (server_call(&request, &text, err) < 0 || json_parse(copy->arena, &text, &answer, err) < 0)
        return -1;
    const struct field root = field_root(&document, answer);
    status->is_directory = strcmp(node_text(answer, "type", ""), "directory") == 0;
    return attributes_read(MEMBER(&root, "mode"), MEMBER(&root, "mtime"), &status->attributes, err);
}

/* What the source is called inside a destination that is a directory. As for cp, "DIR/." stands for its contents. */
static const char *name_of(struct arena *arena, const char *source)
{
    const char *name = basename(path_clean(arena, source));
    return !*name || strcmp(name, "..") == 0 || ends_with(source, "/.") ? "." : name;
}

static int copy_in(struct copy *copy, struct error *err)
{
    CLEANUP(local_tree_close) struct local_tree tree;
    struct remote_status destination = {0};
    if (local_tree_open(&tree, copy->local, err) < 0 ||
        (stat_remote(copy, &destination, err) < 0 && err->code != ERROR_NOT_FOUND))
        return -1;
    const char *path = copy->remote, *query = "?op=tree";
    if (destination.is_directory || (ends_with(path, "/") && S_ISREG(tree.top.st_mode)))
        path = arena_format(copy->arena, "%s/%s", *path ? path : ".", name_of(copy->arena, copy->local));
    if (S_ISREG(tree.top.st_mode)) {
        struct attributes attributes = attributes_of(&tree.top);
        int64_t distance = attributes.mtime_ns < 0 ? -attributes.mtime_ns : attributes.mtime_ns;
        query = arena_format(copy->arena, "?mode=0%o&mtime=%s%" PRId64 ".%09" PRId64, attributes.mode,
                             attributes.mtime_ns < 0 ? "-" : "", distance / SECOND, distance % SECOND);
    }
    struct client_request request = request_for(copy, "PUT", path, query);
    request.read_body = local_tree_read;
    request.body_source = &tree;
    int outcome = server_call(&request, NULL, err);
    copy->bytes = tree.bytes;
    copy->skipped = tree.skipped;
    return outcome;
}

static int read_stdin(void *context, struct buffer *out, struct error *err)
{
    struct copy *copy = context;
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {copy->cancel, POLLIN, 0}};
    while (poll(watched, COUNT_OF(watched), -1) <= 0)
        continue;
    if (watched[1].revents)
        return fail(err, ERROR_CANCELLED, "cancelled");
    ssize_t got = read(STDIN_FILENO, buffer_reserve(out, STDIN_PIECE_BYTES), STDIN_PIECE_BYTES);
    if (got < 0)
        return fail(err, ERROR_INVALID_REQUEST, "cannot read stdin: %s", strerror(errno));
    buffer_commit(out, (size_t)got);
    copy->bytes += (uint64_t)got;
    return 0;
}

/* Stdin is a tar if the destination is a directory, and otherwise a file's contents. */
static int copy_from_stdin(struct copy *copy, struct error *err)
{
    struct remote_status destination = {0};
    if (stat_remote(copy, &destination, err) < 0 && err->code != ERROR_NOT_FOUND)
        return -1;
    bool is_tree = destination.is_directory || ends_with(copy->remote, "/");
    struct client_request request = request_for(copy, "PUT", copy->remote, is_tree ? "?op=tree" : "");
    request.read_body = read_stdin;
    request.body_source = copy;
    return server_call(&request, NULL, err);
}

/* The server is trusted no more than the sandbox is, so all that it sends goes through a tree_writer. */
struct arrival {
    struct copy *copy;
    struct tar_reader reader;
    struct tree_writer writer;
    const char *top; /* for messages */
};

static void arrival_free(struct arrival *arrival)
{
    tree_writer_free(&arrival->writer);
    tar_reader_free(&arrival->reader);
}

static int write_item(struct arrival *arrival, enum tar_item item, struct error *err)
{
    arrival->copy->bytes += item == TAR_DATA ? arrival->reader.data.length : 0;
    if (arrival->copy->uses_stdio || tree_writer_take(&arrival->writer, &arrival->reader, item) == 0)
        return 0;
    return fail(err, ERROR_DELIVERY_FAILED, "cannot write %.300s/%.300s: %s", arrival->top, arrival->reader.entry.path,
                tree_writer_explain(errno));
}

/* The comments are described in docs/sessions.md. */
static int take_comment(struct copy *copy, const char *comment, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct node *refusal = NULL;
    if (starts_with(comment, "skipped ")) {
        const char *reason = comment + strlen("skipped "), *end = strchrnul(reason, ' ');
        say("not copied (%.*s):%s", (int)(end - reason), reason, end);
        copy->skipped++;
        return 0;
    }
    buffer_add(&text, comment);
    error_from_result(json_parse(copy->arena, &text, &refusal, err) == 0 ? refusal : NULL, err);
    return -1;
}

static int take_tar(struct arrival *arrival, struct bytes input, struct error *err)
{
    const struct tar_entry *entry = &arrival->reader.entry;
    for (enum tar_item item; (item = tar_read(&arrival->reader, &input)) != TAR_NEEDS_MORE;) {
        if (item == TAR_MALFORMED)
            return fail(err, ERROR_SERVER_UNAVAILABLE, "the server sent a bad tar: %s", arrival->reader.fault);
        if (entry->comment && item == TAR_ENTRY && take_comment(arrival->copy, entry->comment, err) < 0)
            return -1;
        if (!entry->comment && write_item(arrival, item, err) < 0)
            return -1;
    }
    return 0;
}

static int write_stdout(struct copy *copy, struct buffer *bytes, struct error *err)
{
    struct pollfd watched[] = {{STDOUT_FILENO, POLLOUT, 0}, {copy->cancel, POLLIN, 0}};
    while (nonblocking_output_push(STDOUT_FILENO, bytes) == 0) {
        if (bytes->length == 0)
            return 0;
        if (poll(watched, COUNT_OF(watched), -1) > 0 && watched[1].revents)
            return fail(err, ERROR_CANCELLED, "cancelled");
    }
    copy->reader_has_left = errno == EPIPE;
    return fail(err, ERROR_DELIVERY_FAILED, "cannot write to stdout: %s", strerror(errno));
}

static int receive(struct arrival *arrival, struct http_reply *reply, bool is_tree, struct error *err)
{
    if (!is_tree && write_item(arrival, TAR_ENTRY, err) < 0)
        return -1;
    while (!reply->ended) {
        if (http_read(reply, arrival->copy->cancel, err) < 0)
            return is_tree || err->code == ERROR_CANCELLED
                       ? -1
                       : fail(err, ERROR_FILE_CHANGED,
                              "the file was cut short: it changed while it was being read, or the session ended");
        struct bytes piece = {.data = reply->body.data, .length = reply->body.length};
        arrival->reader.data = piece;
        if (is_tree ? take_tar(arrival, piece, err) < 0 : write_item(arrival, TAR_DATA, err) < 0)
            return -1;
        if (arrival->copy->uses_stdio && write_stdout(arrival->copy, &reply->body, err) < 0)
            return -1;
        buffer_drop_front(&reply->body, reply->body.length);
    }
    if (!is_tree)
        return write_item(arrival, TAR_ENTRY_END, err);
    if (!arrival->reader.has_ended)
        return fail(err, ERROR_SERVER_UNAVAILABLE, "the server sent a tar that is cut short");
    if (arrival->copy->uses_stdio)
        return 0;
    return tree_writer_finish(&arrival->writer) < 0 ? fail_errno(err, "cannot write %.300s", arrival->top) : 0;
}

/* A link that the user names is followed. One at the source's name inside the destination may be from a sandbox. */
static int open_destination(struct arrival *arrival, const struct remote_status *source, struct error *err)
{
    const struct copy *copy = arrival->copy;
    const char *name = name_of(copy->arena, copy->remote);
    struct stat status;
    bool goes_inside = (stat(copy->local, &status) == 0 && S_ISDIR(status.st_mode)) ||
                       (ends_with(copy->local, "/") && !source->is_directory);
    int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    arrival->top = copy->local;
    if (source->is_directory) {
        arrival->top = goes_inside ? arena_format(copy->arena, "%s/%s", copy->local, name) : copy->local;
        flags |= O_NOFOLLOW;
        if (mkdir(arrival->top, source->attributes.mode | S_IRWXU) < 0 && errno != EEXIST)
            return fail(err, ERROR_DELIVERY_FAILED, "cannot make %.300s: %s", arrival->top, strerror(errno));
    } else if (!goes_inside) {
        name = basename(copy->local);
        arrival->top = name == copy->local ? "." : arena_copy(copy->arena, copy->local, (size_t)(name - copy->local));
    }
    int top = open(arrival->top, flags);
    if (top < 0)
        return fail(err, ERROR_DELIVERY_FAILED, "cannot write in %.300s: %s", arrival->top, tree_writer_explain(errno));
    tree_writer_begin(&arrival->writer, top, true);
    if (!source->is_directory)
        arrival->reader.entry = (struct tar_entry){.type = TAR_FILE, .path = name, .attributes = source->attributes};
    return 0;
}

static int copy_out(struct copy *copy, struct error *err)
{
    CLEANUP(arrival_free) struct arrival arrival = {.copy = copy};
    struct remote_status source = {0};
    if (stat_remote(copy, &source, err) < 0)
        return -1;
    if (copy->uses_stdio && source.is_directory && isatty(STDOUT_FILENO))
        return fail(err, ERROR_INVALID_REQUEST, "a directory comes as a tar; send stdout to a file or a pipe");
    const struct client_request request = request_for(copy, "GET", copy->remote, source.is_directory ? "?op=tree" : "");
    CLEANUP(http_close) struct http_reply reply;
    if (http_begin(&reply, &request, err) < 0 ||
        (reply.status != 200 && http_read_refusal(&reply, copy->cancel, err) < 0) ||
        (!copy->uses_stdio && open_destination(&arrival, &source, err) < 0))
        return -1;
    return receive(&arrival, &reply, source.is_directory, err);
}

/* As for scp, a colon after a slash is part of a local name. */
static bool take_remote(struct copy *copy, const char *operand)
{
    size_t length = strcspn(operand, ":/");
    if (length == 0 || operand[length] != ':')
        return false;
    copy->session = arena_copy(copy->arena, operand, length);
    copy->remote = operand + length + 1;
    return true;
}

/* So that an interruption leaves no half-written file. */
static int watch_for_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd >= 0)
        sigprocmask(SIG_BLOCK, &signals, NULL);
    return fd;
}

static int carry_out(struct copy *copy, const struct invocation *invocation, struct error *err)
{
    const struct names *operands = &invocation->operands;
    bool goes_out = operands->count == 3 && take_remote(copy, operands->items[1]);
    bool goes_in = operands->count == 3 && take_remote(copy, operands->items[2]);
    if (goes_in == goes_out)
        return fail(err, ERROR_INVALID_REQUEST,
                    "give a source and a destination, of which exactly one is ID:PATH; write ./ before a local name "
                    "that has a colon");
    if (!copy->server)
        return fail(err, ERROR_INVALID_REQUEST,
                    "sessions live in a server; give its --socket or --url, or set RUNTIER_SOCKET or RUNTIER_URL");
    copy->local = operands->items[goes_in ? 1 : 2];
    copy->uses_stdio = strcmp(copy->local, "-") == 0;
    if (goes_in)
        return copy->uses_stdio ? copy_from_stdin(copy, err) : copy_in(copy, err);
    if (copy->uses_stdio && wants_json(invocation))
        return fail(err, ERROR_INVALID_REQUEST, "--json and - both need stdout; remove one");
    return copy_out(copy, err);
}

int session_copy(struct invocation *invocation)
{
    AUTO_CLOSE int cancel = watch_for_signals();
    struct copy copy = {.arena = &invocation->arena, .server = option_server(invocation), .cancel = cancel};
    struct error err;
    /* As with any command, a reader such as `head` may leave early. */
    if (carry_out(&copy, invocation, &err) < 0 && !copy.reader_has_left)
        return report_failure(invocation, &err, err.code == ERROR_CANCELLED ? EXIT_CANCELLED : EXIT_CANNOT_RUN);
    if (wants_json(invocation)) {
        struct json json = report_begin();
        json_bool(&json, "ok", copy.skipped == 0);
        json_integer(&json, "bytes", (int64_t)copy.bytes);
        json_integer(&json, "skipped", (int64_t)copy.skipped);
        report_end(&json);
    }
    return copy.skipped ? EXIT_CHECK_FAILED : 0;
}
