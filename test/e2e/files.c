/* Copying files into a sandbox, and collecting them from it. */
#include <sys/stat.h>
#include <unistd.h>

#include "test/e2e/harness.h"

SUITE(files);

static const char *list_paths(struct outcome run, const char *key, const char *detail)
{
    const char *text = "";
    for (size_t i = 0; i < node_at(run.json, key)->count; i++)
        text = FORMAT("%s%s=%s ", text, at(run, FORMAT("%s.%zu.path", key, i)),
                      at(run, FORMAT("%s.%zu.%s", key, i, detail)));
    return text;
}

ON_EACH_BACKEND(files, a_script_reads_a_file_and_its_results_come_back)
{
    put_file("trades.csv", "qty\n4\n5\n");
    put_file("analyse.py", "import csv, os, sys\nos.makedirs('out')\n"
                           "total = sum(int(row['qty']) for row in csv.DictReader(open('trades.csv')))\n"
                           "open('out/total.txt', 'w').write(str(total))\nprint(__file__, sys.argv[1:])\n");
    struct outcome run = RUNTIER("run", "--file", "trades.csv", "--collect", "out/*", "--into", "results", "analyse.py",
                                 "--json", "b c");
    expect_text(run.err, "");
    expect_text(run.out, "/workspace/main.py ['--json', 'b c']\n");
    expect_text(get_file("results/out/total.txt"), "9");
}

ON_EACH_BACKEND(files, inputs_belong_to_the_job)
{
    put_script("tree/bin/tool", "#!/bin/sh\necho tool\n");
    put_file("tree/a:b", "colon\n");
    expect_output(
        BASH("tree/bin/tool; cat x/a:b y/z; stat -c %U:%a tree tree/bin/tool y/z; echo more >>y/z; rm -r tree",
             "--file", "tree", "--file", "tree/a:b:x/", "--file", "tree/a:b:y/z"),
        "tool\ncolon\ncolon\nagent:755\nagent:755\nagent:644\n");
}

ON_EACH_BACKEND(files, empty_directories_and_sparse_files_go_in)
{
    cr_assert_eq(run_with_input("", KEYS("sh", "-c", "mkdir -p p/out p/logs; truncate -s 1M sparse")).exit_code, 0);
    expect_output(BASH("touch out/made; ls logs; wc -c <logs/sparse", "--file", "p:.", "--file", "sparse:logs/"),
                  "sparse\n1048576\n");
}

ON_EACH_BACKEND(files, modes_times_and_links_go_in)
{
    const char *make = "mkdir -p p/locked; echo a >p/locked/a; ln -s locked/a p/inner; ln -s /host/only p/outer; "
                       "chmod 640 p/locked/a; chmod 4755 p; chmod 555 p/locked; touch -h -d @1000000000.123456789 p/* "
                       "p/locked/a; touch -d @-2 p";
    cr_assert_eq(run_with_input("", KEYS("sh", "-c", make)).exit_code, 0);
    expect_output(BASH("cat p/inner; readlink p/outer; stat -c '%a %.9Y' p p/locked p/locked/a p/inner", "--file", "p"),
                  "a\n/host/only\n755 -2.000000000\n555 1000000000.123456789\n640 1000000000.123456789\n"
                  "777 1000000000.123456789\n");
    expect_output(
        run_request("{'argv': ['stat', '-c', '%a %Y %N', 'a', 'b', 'c'], 'files': ["
                    "{'path': 'a', 'text': '', 'mode': 384, 'mtime': 5}, {'path': 'c', 'link': 'a', 'mtime': 7},"
                    "{'path': 'b', 'text': '', 'mode': '0711', 'mtime': 6e0}]}"),
        "600 5 'a'\n711 6 'b'\n777 7 'c' -> 'a'\n");
}

ON_EACH_BACKEND(files, modes_and_times_come_back)
{
    umask(022);
    put_file("into/shared", "old");
    cr_assert(chmod("into/shared", 0664) == 0 && chown("into/shared", 1234, 1234) == 0);
    struct outcome run = BASH("touch -d @1234567890.000000001 open private shared; ln -s private link; "
                              "chmod 777 open; chmod 640 private; chmod 666 shared",
                              "--collect", "[lops]*", "--into", "into", "--overwrite");
    expect_text(list_paths(run, "files", "mode"), "open=511 private=416 shared=438 ");
    expect_text(at(run, "files.1.mtime"), "1234567890.000000001");
    expect_text(list_paths(run, "skipped_files", "link"), "link=private ");
    expect_text(run_with_input("", KEYS("sh", "-c", "stat -c '%a %u %.9Y' into/*")).out,
                "755 0 1234567890.000000001\n640 0 1234567890.000000001\n664 1234 1234567890.000000001\n");
}

ON_EACH_BACKEND(files, directories_come_back_with_their_modes)
{
    umask(022);
    struct outcome run =
        BASH("mkdir -p out/empty a/private a/other; chmod 700 a/private; chmod 777 a; touch a/*/ a/private/f",
             "--collect", "out/", "--collect", "a/*/f", "--into", "into");
    expect_text(list_paths(run, "directories", "mode"), "a=511 a/private=448 out=493 out/empty=493 ");
    expect_text(run_with_input("", KEYS("sh", "-c", "cd into; stat -c %n=%a * */*")).out,
                "a=755\nout=755\na/private=700\nout/empty=755\n");
}

ON_EACH_BACKEND(files, code_makes_way_for_a_file_of_its_name)
{
    put_file("main.py", "V = 7\n");
    expect_output(PYTHON("import main, os; print(main.V, sorted(os.listdir()))", "--file", "main.py", "--env",
                         "PYTHONDONTWRITEBYTECODE=1"),
                  "7 ['main.py']\n");
}

ON_EACH_BACKEND(files, odd_names_and_binary_contents_survive)
{
    struct outcome run =
        run_request("{'argv': ['cp', '--', '-a b/\\u00fc\\n.bin', '\\u65e5 *.out'], 'collect': ['? *.out'], "
                    "'files': [{'path': './-a b//\\u00fc\\n.bin', 'base64': 'AP8AgA=='}]}");
    expect_verdict(run, "exited", 0);
    expect_text(list_paths(run, "files", "base64"), "\u65e5 *.out=AP8AgA== ");
}

ON_EACH_BACKEND(files, only_regular_files_come_back_and_the_rest_is_explained)
{
    struct outcome run =
        BASH("mkdir -p out/dir deep/a/b; echo 1 >out/ok; echo 2 >deep/a/b/.c; : >deep/empty; "
             "ln -s /etc/passwd out/link; ln -s /etc linked; mkfifo out/fifo; "
             "echo 3 >out/locked; chmod 0 out/locked; truncate -s 1T out/sparse; echo 4 >out/$'\\377'",
             "--collect", "out/*", "--collect", "deep/**", "--collect", "linked/*", "--collect", "out/ok");
    expect_verdict(run, "exited", 0);
    expect_text(list_paths(run, "files", "text"), "deep/a/b/.c=2\n deep/empty= out/ok=1\n ");
    expect_text(list_paths(run, "skipped_files", "reason"),
                "linked=symlink out/dir=directory out/fifo=special out/link=symlink out/locked=unreadable "
                "out/sparse=too_large out/\uFFFD=bad_name ");
}

ON_EACH_BACKEND(files, collected_files_total_at_most_the_disk_limit)
{
    struct outcome run =
        BASH("head -c 600K /dev/zero >f1; ln f1 f2; echo small >f3", "--disk", "1Mi", "--collect", "f*");
    expect_text(list_paths(run, "files", "bytes"), "f1=614400 f3=6 ");
    expect_text(list_paths(run, "skipped_files", "reason"), "f2=too_large ");
}

ON_EACH_BACKEND(files, the_most_files_go_in_and_one_more_is_skipped)
{
    AUTO_BUFFER struct buffer request = {0};
    buffer_add(&request, "{'argv': ['touch', 'z'], 'collect': ['**'], 'files': [");
    for (int i = 0; i < 10000; i++)
        buffer_format(&request, "%s{'path': 'd%d/f%d', 'text': 'x'}", i ? "," : "", i % 50, i);
    buffer_add(&request, "]}");
    struct outcome run = run_request(request.data);
    expect_verdict(run, "exited", 0);
    cr_assert_eq(node_at(run.json, "files")->count, 10000);
    expect_text(list_paths(run, "skipped_files", "reason"), "z=too_many ");
}

ON_EACH_BACKEND(files, into_never_follows_a_link_or_replaces_unasked)
{
    const char *job = "mkdir via; echo new | tee old via/x leaf fresh >/dev/null; chmod 6755 fresh";
    put_file("outside/leaf", "untouched");
    put_file("into/old", "earlier");
    cr_assert(symlink("../outside", "into/via") == 0 && symlink("../outside/leaf", "into/leaf") == 0);
    struct outcome run = BASH(job, "--collect", "**", "--into", "into");
    expect_refusal(run, "error", "delivery_failed", "--overwrite");
    expect_text(get_file("into/old"), "earlier");
    struct stat status;
    cr_assert(stat("into/fresh", &status) == 0 && (status.st_mode & 07777) == 0755);

    expect_refusal(BASH(job, "--collect", "**", "--into", "into", "--overwrite"), "error", "delivery_failed", "via/x");
    expect_text(get_file("into/old"), "new\n");
    expect_text(get_file("outside/leaf"), "untouched");
    cr_assert_eq(count_entries("outside"), 1);
    cr_assert_eq(count_entries("into"), 5, "a temporary file was left");
}

Test(files, mistakes_are_refused_before_anything_runs)
{
    use_backend("runc");
    put_file("a", "1");
    put_file("big", FORMAT("%9000d", 0));
    put_file("tree/a", "1");
    cr_assert(mkfifo("tree/pipe", 0600) == 0);
    expect_refusal(BASH("true", "--file", "absent"), "invalid", "invalid_request", "absent");
    expect_refusal(BASH("true", "--file", "a:../a"), "invalid", "invalid_request", "../a");
    expect_refusal(BASH("true", "--file", "a", "--file", "a:a/b"), "invalid", "invalid_request", "a/b");
    expect_refusal(BASH("true", "--file", "tree"), "invalid", "invalid_request", "tree/pipe");
    for (const char *const *files = KEYS(
             "{'path': 'x', 'link': '/tmp'}, {'path': 'x/y', 'text': ''}", "{'path': 'x', 'link': 'y', 'text': ''}",
             "{'path': 'x', 'link': ''}", "{'path': 'x', 'text': '', 'mode': 755}",
             "{'path': 'x', 'text': '', 'mode': '420'}", "{'path': 'x', 'text': '', 'mode': '644', 'executable': true}",
             "{'path': 'x', 'text': '', 'mtime': 1e300}");
         *files; files++)
        expect_refusal(run_request(FORMAT("{'argv': ['true'], 'files': [%s]}", *files)), "invalid", "invalid_request",
                       "files");
    expect_refusal(BASH("true", "--file", "big", "--disk", "8Ki"), "invalid", "too_large", "limits.disk");
    expect_refusal(BASH("true", "--collect", "x", "--into", "a"), "invalid", "invalid_request", "--into");
    expect_contains(RUNTIER("run", "--collect", "x", "--", "true").err, "--into");
    expect_verdict(BASH("true", "--collect", "x", "--into", "results", "--timeout", "9h"), "denied", 125);
    cr_assert_not(exists("results"));
    expect_lacks(get_file("state/audit.jsonl"), "allowed");
}
