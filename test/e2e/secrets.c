/* Secrets whose value the job gets. Routes are tested with the network. */
#include <stdlib.h>

#include "test/e2e/harness.h"

SUITE(secrets);

#define VALUE "s3cr3t/Value+with?odd=bytes~~~"
#define HIDDEN "******************************"

static void give_secret(const char *role_keys)
{
    put_file("key", VALUE "\n");
    setenv("OTHER_SOURCE", "other-value", 1);
    write_policy(FORMAT("secrets: [key, other], %s", role_keys),
                 "secrets: {key: {file: key, env: KEY}, other: {from_env: OTHER_SOURCE, env: OTHER},\n"
                 "  unlisted: {file: absent, env: UNLISTED}}");
}

ON_EACH_BACKEND(secrets, the_job_gets_the_value_and_it_is_masked_on_the_way_out)
{
    give_secret("");
    struct outcome outcome = PYTHON("import os, sys, time\nkey = os.environ['KEY']\n"
                                    "print(key[::-1], os.environ['OTHER'], 'UNLISTED' in os.environ)\n"
                                    "for letter in key: os.write(2, letter.encode()); time.sleep(0.002)\n"
                                    "print(key, key, file=sys.stderr)");
    expect_output(outcome, "~~~setyb=ddo?htiw+eulaV/t3rc3s *********** False\n");
    expect_text(at(outcome, "stderr"), HIDDEN HIDDEN " " HIDDEN "\n");
    expect_text(at(outcome, "masked"), "4");
}

Test(secrets, a_file_comes_back_whole_or_not_at_all)
{
    use_backend("runc");
    give_secret("");
    put_file("out/big", "the user's own");
    struct outcome outcome = BASH("{ head -c 65530 /dev/zero; echo $KEY; } >big; echo $KEY | base64 >encoded; "
                                  "ln -s $OTHER link; : >$OTHER; echo ${OTHER^^} >${OTHER^^}",
                                  "--collect", "[beloO]*", "--into", "out", "--overwrite");
    expect_verdict(outcome, "exited", 0);
    expect_text(at(outcome, "files.0.text"), "OTHER-VALUE\n");
    expect_text(get_file("out/OTHER-VALUE"), "OTHER-VALUE\n");
    expect_text(get_file("out/big"), "the user's own");
    cr_assert_eq(count_entries("out"), 2);
    const char *const withheld[] = {"big", "encoded", "link", "***********"};
    for (size_t i = 0; i < COUNT_OF(withheld); i++) {
        expect_text(at(outcome, FORMAT("skipped_files.%zu.path", i)), withheld[i]);
        expect_text(at(outcome, FORMAT("skipped_files.%zu.reason", i)), "secret");
    }
    expect_lacks(outcome.out, "other-value");
}

Test(secrets, a_value_that_is_an_ordinary_word_can_go_unmasked)
{
    use_backend("runc");
    put_file("key", "postgres");
    write_policy("secrets: [key]", "secrets: {key: {file: key, env: KEY, mask: false}}");
    struct outcome outcome = BASH("echo $KEY | tee f", "--collect", "f");
    expect_output(outcome, "postgres\n");
    expect_text(at(outcome, "files.0.text"), "postgres\n");
    expect_text(at(outcome, "masked"), "0");
}

Test(secrets, what_ordinary_tools_make_of_it_is_masked)
{
    use_backend("runc");
    give_secret("");
    struct outcome outcome =
        BASH("printf %s \"$KEY\" | od -An -tx1 | tr -d ' \\n*'\n"
             "printf %s \"$KEY\" | base64 -w 20 | tr -d '\\n*'\n"
             "python3 -c 'import os, urllib.parse as p; print(p.quote(os.environ[\"KEY\"], safe=\"\"))'\n"
             "echo \"$KEY\" | base64");
    expect_verdict(outcome, "exited", 0);
    const char *out = at(outcome, "stdout");
    expect_text(out + strspn(out, "*\n"), "Cg==\n");

    outcome = RUNTIER("run", "--max-output", "10", "--lang", "sh", "-c", "echo $KEY");
    expect_text(outcome.out, "**********");
}

Test(secrets, the_value_is_nowhere_on_the_host)
{
    use_backend("runc");
    give_secret("keep: [code, output]");
    struct process job = START("run", "--lang", "sh", "-c", "echo $KEY ready; cat");
    await_output(job, HIDDEN " ready");
    /* Search the state directory, every command line, and the environment that config.json gave the init. */
    const char *search = "grep -rlsF -f key state /proc/[0-9]*/cmdline /proc/$0/environ";
    struct names pids = sandbox_pids(running_sandbox());
    expect_text(run_with_input("", KEYS("sh", "-c", search, pids.items[0])).out, "");
    cr_assert_eq(finish(job, "", 0).exit_code, 0);
    expect_lacks(get_file("state/audit.jsonl"), VALUE);
    expect_contains(get_file("state/audit.jsonl"), "\"secrets\":[\"key\",\"other\"]");
    expect_lacks(RUNTIER("explain", "--json", "--", "true").out, VALUE);
    expect_lacks(RUNTIER("policy", "show").out, VALUE);
    expect_nothing_left();
}

Test(secrets, only_those_asked_for_are_read_and_a_missing_one_stops_the_job)
{
    use_backend("runc");
    give_secret("");
    unsetenv("OTHER_SOURCE");
    expect_refusal(BASH("true"), "error", "secret_unavailable", "OTHER_SOURCE is not in runtier's environment");
    expect_output(BASH("echo ${#KEY} ${#OTHER}", "--secret", "key"), "30 0\n");
    expect_refusal(BASH("true", "--secret", "unlisted"), "denied", "secret_denied", "unlisted");
    put_file("key", "\n");
    expect_refusal(BASH("true", "--secret", "key"), "error", "secret_unavailable", "secrets.key");
}
