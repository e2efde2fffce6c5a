/* `runtier bundle`, and the bare runtimes on what it writes. */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "test/e2e/harness.h"
#include "test/e2e/sockets.h"

#define OCI_SCHEMAS "/usr/share/gocode/src/github.com/opencontainers/runtime-spec/schema/"

SUITE(bundles);

static struct outcome run_bare(struct outcome written, const char *input)
{
    return finish(start_bare_runtime(written), input, strlen(input));
}

#define BUNDLE(directory, ...) RUNTIER("bundle", "--json", "--to", directory, __VA_ARGS__)

ON_EACH_BARE_RUNTIME(bundles, a_bundle_runs_its_job_under_the_same_rules)
{
    put_file("given.txt", "given");
    struct outcome written =
        BUNDLE("b", "--file", "given.txt", "--env", "NAME=value", "--lang", "python", "-c",
               "import ctypes, os, sys\n"
               "print(open('given.txt').read(), os.environ['NAME'], input(), os.getuid(), flush=True)\n"
               "print(ctypes.CDLL(None).ptrace(0, 0, 0, 0), file=open('/dev/stderr', 'w'))\n"
               "sys.exit(7)");
    for (int again = 0; again < 2; again++) {
        struct outcome run = run_bare(written, "typed\n");
        expect_text(run.err, "-1\n");
        expect_text(run.out, "given value typed 1000\n");
        cr_assert_eq(run.exit_code, 7);
    }
    struct stat job;
    cr_assert(stat("b/rootfs/.runtier/job", &job) == 0 && (job.st_mode & 077) == 0);
    cr_assert_not(exists("state"));
}

ON_EACH_BARE_RUNTIME(bundles, a_bundle_keeps_its_limits_itself)
{
    struct outcome late = run_bare(BUNDLE("late", "--timeout", "2", "--lang", "sh", "-c", "echo begun; sleep 500"), "");
    cr_assert_eq(late.exit_code, 124, "%s", late.err);
    expect_text(late.out, "begun\n");
    put_file("request.json", "{\"argv\": [\"cat\"], \"stdin\": \"abcdef\", \"limits\": {\"output\": 4}}");
    expect_text(run_bare(BUNDLE("cut", "--request", "request.json"), "ignored").out, "abcd");
    struct outcome hog =
        run_bare(BUNDLE("hog", "--memory", "64Mi", "--", "python3", "-c", "b'x' * (200 << 20); print(1)"), "");
    cr_assert(hog.exit_code != 0 && !hog.out[0]);
    expect_text(
        run_bare(BUNDLE("few", "--pids", "3", "--", "sh", "-c", "sleep 9 & sleep 9 & echo 3; sleep 9 & echo 4"), "")
            .out,
        "3\n");
    cr_assert_eq(run_bare(BUNDLE("absent", "--", "absent-program"), "").exit_code, 127);
}

/* The job file is made a FIFO, so that the signal is sure to arrive before the job's files have. */
Test(bundles, a_signal_while_the_files_are_written_cancels_the_job)
{
    const char *path = "b/rootfs/.runtier/job";
    AUTO_BUFFER struct buffer job = {0};
    struct stat status;
    struct error err;
    use_backend("runc");
    put_file("large", FORMAT("%1000000s", ""));
    struct outcome written = BUNDLE("b", "--file", "large", "--timeout", "10", "--", "sleep", "500");
    cr_assert(stat(path, &status) == 0 && read_file(AT_FDCWD, path, 2 << 20, &job, &err) == 0);
    cr_assert(unlink(path) == 0 && mkfifo(path, 0600) == 0 && chown(path, status.st_uid, status.st_gid) == 0);

    struct process runtime = start_bare_runtime(written);
    int fifo = open(path, O_WRONLY | O_CLOEXEC);
    const struct node *command = node_at(written.json, "command");
    struct outcome killed =
        run_with_input("", KEYS(command->members[0].value->text, FORMAT("--root=%s/runtime-state", scratch), "kill",
                                command->members[command->count - 1].value->text, "TERM"));
    cr_assert(write_all(fifo, job.data, job.length) == 0 && close(fifo) == 0);
    struct outcome run = finish(runtime, "", 0);
    cr_assert_eq(killed.exit_code, 0, "%s", killed.err);
    cr_assert_eq(run.exit_code, 130, "%s", run.err);
}

ON_EACH_BARE_RUNTIME(bundles, a_bundles_mounts_are_read_only_and_lead_to_no_socket)
{
    put_file("data/file", "seen\n");
    cr_assert(chmod("data/file", 0666) == 0);
    int listener = listen_at("data/socket", SOCK_STREAM);
    write_policy("mounts: [{source: data, path: /data}]", "");
    struct outcome run = run_bare(
        BUNDLE("b", "--lang", "sh", "-c",
               "cat /data/file; (echo x >/data/file) && echo wrote; "
               "python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('/data/socket')\" && echo connected"),
        "");
    cr_assert_str_eq(run.out, "seen\n", "%s%s", run.out, run.err);
    cr_assert_lt(accept(listener, NULL, NULL), 0);
}

ON_EACH_BARE_RUNTIME(bundles, a_bundle_is_valid_by_the_oci_schema)
{
    const char *validate =
        "import json, sys, jsonschema\nschema = json.load(open(sys.argv[1] + 'config-schema.json'))\n"
        "resolver = jsonschema.RefResolver('file://' + sys.argv[1], schema)\n"
        "jsonschema.Draft4Validator(schema, resolver=resolver).validate(json.load(sys.stdin))";
    const char *const *command = KEYS("/usr/bin/python3", "-c", validate, OCI_SCHEMAS);
    require_file(OCI_SCHEMAS, "golang-github-opencontainers-specs-dev");
    cr_assert(mkdir("data", 0755) == 0);
    write_policy("mounts: [{source: data, path: /data}]", "");
    cr_assert_eq(BUNDLE("b", "--", "true").exit_code, 0);
    struct outcome check = run_with_input(get_file("b/config.json"), command);
    cr_assert_eq(check.exit_code, 0, "%s", check.err);
    expect_contains(
        run_with_input("{\"ociVersion\": \"1.0.2\", \"linux\": {\"namespaces\": [{\"type\": \"x\"}]}}", command).err,
        "ValidationError");
}

Test(bundles, what_a_bare_runtime_cannot_enforce_is_not_written)
{
    static const char *const roles[][2] = {
        {"network: ['api.test:443']", "network"}, {"secrets: [key]", "secrets"}, {"approval: terminal", "approval"}};
    use_backend("runc");
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        write_policy(roles[i][0], "secrets: {key: {from_env: SOURCE, env: KEY}}");
        expect_refusal(BUNDLE("b", "--", "true"), "error", "unsupported",
                       FORMAT("with %s cannot be written", roles[i][1]));
        cr_assert_not(exists("b"));
    }
    write_policy("", "");
    put_file("used/file", "mine");
    expect_refusal(BUNDLE("used", "--", "true"), "invalid", "invalid_request", "not empty");
    cr_assert_eq(count_entries("used"), 1);
}
