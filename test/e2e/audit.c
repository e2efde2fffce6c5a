/* The audit log, as runs write it. */
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/digest.h"
#include "test/e2e/harness.h"
#include "test/e2e/sockets.h"

SUITE(audit);

static const char *sha256_of(const char *text)
{
    struct digest digest = digest_of(text, strlen(text));
    return FORMAT("%s", digest.hex);
}

ON_EACH_BACKEND(audit, the_decision_comes_before_the_job_and_the_result_after)
{
    const char *code = "echo ready; cat; exit 4";
    struct process run = START("run", "--lang", "sh", "-c", code);
    await_output(run, "ready");
    struct outcome during = RUNTIER("audit", "list", "--json");
    cr_assert_eq(during.json->count, 1);
    expect_text(at(during, "0.decision"), "allowed");
    expect_text(at(during, "0.role"), "job");
    expect_text(at(during, "0.backend"), backend);
    expect_text(at(during, "0.caller.uid"), "0");
    expect_text(at(during, "0.code_sha256"), sha256_of(code));
    expect_text(at(during, "0.policy_sha256"), sha256_of(get_file("policy.yaml")));
    cr_assert_eq(strlen(at(during, "0.image_digest")), strlen("sha256:") + 64);
    finish(run, "", 0);

    struct outcome after = RUNTIER("audit", "list", "--json", "--last", "1");
    expect_text(at(after, "0.id"), at(during, "0.id"));
    expect_text(at(after, "0.exit_code"), "4");
    expect_text(at(after, "0.prev"), at(during, "0.hash"));
    expect_contains(RUNTIER("audit", "verify").out, at(after, "0.hash"));
    expect_lacks(get_file("state/audit.jsonl"), "ready");
}

Test(audit, refusals_are_recorded_and_a_callers_text_stays_text)
{
    use_backend("runc");
    expect_verdict(BASH("true", "--role", "x\n{\"v\":1}\033[2J"), "denied", 125);
    struct outcome log = RUNTIER("audit", "list", "--json");
    cr_assert_eq(log.json->count, 1);
    expect_text(at(log, "0.status"), "denied");
    expect_lacks(RUNTIER("audit", "list").out, "\033");
    cr_assert_eq(RUNTIER("audit", "verify").exit_code, 0);
}

Test(audit, concurrent_runs_keep_one_chain)
{
    struct process runs[16];
    use_backend("runc");
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        runs[i] = START("run", "--json", "--", "echo", FORMAT("%zu", i));
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        expect_output(finish(runs[i], "", 0), FORMAT("%zu\n", i));
    struct outcome verdict = RUNTIER("audit", "verify", "--json");
    expect_text(at(verdict, "ok"), "true");
    expect_text(at(verdict, "records"), "32");
    expect_nothing_left();
}

Test(audit, verify_finds_an_edit_and_forgives_a_torn_record)
{
    use_backend("runc");
    cr_assert_eq(RUNTIER("audit", "verify").exit_code, 125);
    expect_output(BASH("true"), "");
    const char *whole = get_file("state/audit.jsonl"), *head = at(RUNTIER("audit", "verify", "--json"), "head");
    put_file("state/audit.jsonl", FORMAT("%.*s", (int)strlen(whole) - 40, whole));
    expect_output(BASH("true"), "");
    struct outcome torn = RUNTIER("audit", "verify", "--json");
    cr_assert(torn.exit_code == 0 && number_at(torn, "records") == 3 && number_at(torn, "torn") == 1, "%s", torn.out);
    cr_assert_eq(RUNTIER("audit", "verify", "--head", head).exit_code, 1);

    char *edited = FORMAT("%s", whole);
    strstr(edited, "\"role\":\"job\"")[8] = 'm';
    put_file("state/audit.jsonl", edited);
    struct outcome broken = RUNTIER("audit", "verify");
    cr_assert_eq(broken.exit_code, 1);
    expect_contains(broken.out, "line 1");
    expect_nothing_left();
}

Test(audit, if_the_log_cannot_be_written_nothing_runs)
{
    use_backend("runc");
    enter_private_mounts();
    cr_assert(mkdir("state", 0700) == 0 && mkdir("state/audit.jsonl", 0700) == 0);
    expect_refusal(BASH("echo ran"), "error", "audit_failed", "audit.jsonl");
    cr_assert(rmdir("state/audit.jsonl") == 0 && symlink("/dev/null", "state/audit.jsonl") == 0);
    expect_refusal(BASH("echo ran"), "error", "audit_failed", "regular file");

    cr_assert(unlink("state/audit.jsonl") == 0 && symlink("../full/log", "state/audit.jsonl") == 0);
    cr_assert(mkdir("full", 0700) == 0 && mount("tmpfs", "full", "tmpfs", 0, "size=4k") == 0);
    put_file("full/filler", "x");
    struct outcome run = BASH("echo ran");
    expect_refusal(run, "error", "audit_failed", "No space left");
    expect_text(at(run, "stdout"), "");
    expect_nothing_left();
}

Test(audit, records_also_go_to_syslog_and_journald)
{
    char message[4096] = "";
    use_backend("runc");
    write_policy("", "audit: {syslog: ./syslog, journald: ./journal}");
    struct outcome unheard = BASH("echo ran");
    expect_refusal(unheard, "error", "audit_not_forwarded", "syslog");
    expect_text(at(unheard, "stdout"), "");

    int syslog = listen_at("syslog", SOCK_DGRAM), journal = listen_at("journal", SOCK_DGRAM);
    struct outcome run = BASH("true");
    expect_output(run, "");
    cr_assert_gt(recv(syslog, message, sizeof(message) - 1, 0), 0);
    cr_assert(strncmp(message, "<86>runtier: {", 14) == 0 && strstr(message, at(run, "id")), "%s", message);
    expect_contains(get_file("state/audit.jsonl"), message + 13);
    cr_assert_gt(recv(journal, message, sizeof(message) - 1, 0), 0);
    expect_contains(message, "SYSLOG_IDENTIFIER=runtier\n");
    expect_contains(message, "\nMESSAGE={\"v\":1,");
    expect_nothing_left();
}

Test(audit, a_role_can_have_its_code_and_output_kept)
{
    use_backend("runc");
    write_policy("keep: [code, output]", "");
    RUNTIER("run", "--lang", "sh", "-c", "echo out; echo err >&2");
    struct outcome log = RUNTIER("audit", "list", "--json");
    const char *kept = FORMAT("state/kept/%s", at(log, "0.id"));
    expect_text(get_file(FORMAT("%s/code", kept)), "echo out; echo err >&2");
    expect_text(get_file(FORMAT("%s/stdout", kept)), "out\n");
    expect_text(get_file(FORMAT("%s/stderr", kept)), "err\n");
    expect_text(at(log, "1.stdout_sha256"), sha256_of("out\n"));
    expect_nothing_left();
}

Test(audit, the_log_rotates_under_many_writers_without_breaking_its_chain)
{
    struct process runs[12];
    use_backend("runc");
    write_policy("", "audit: {rotate_at: 4Ki}");
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        runs[i] = START("run", "--json", "--", "true");
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        expect_verdict(finish(runs[i], "", 0), "exited", 0);
    expect_nothing_left();
    struct outcome whole = RUNTIER("audit", "verify", "--json"), listed = RUNTIER("audit", "list", "--json");
    cr_assert_eq(whole.exit_code, 0, "%s", whole.out);
    struct names files = {0};
    for (size_t i = 0; i < listed.json->count; i++)
        if (i == 0 || strcmp(at(listed, FORMAT("%zu.event", i)), "rotated") == 0)
            names_add(&test_arena, &files, FORMAT("state/audit-%020zu.jsonl", i + 1));
    cr_assert_geq(files.count, 4);
    cr_assert_eq(listed.json->count, 2 * COUNT_OF(runs) + files.count - 1);

    cr_assert(rename(files.items[1], "aside") == 0);
    expect_contains(RUNTIER("audit", "verify").out,
                    FORMAT("line 1 of %s: the record before", basename(files.items[2])));
    cr_assert(unlink(files.items[0]) == 0);
    struct outcome shortened = RUNTIER("audit", "verify", "--head", at(whole, "head"));
    cr_assert_eq(shortened.exit_code, 0);
    expect_contains(shortened.out, "the files before that are not here");
}
