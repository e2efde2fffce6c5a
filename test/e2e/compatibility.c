/* What works for a normal user in a stock Debian container works in a job. */
#include "test/e2e/harness.h"

SUITE(compatibility);

ON_EACH_BACKEND(compatibility, shell_tools_work)
{
    expect_output(
        BASH("set -e; mkdir d; echo é >d/f; ls d; env -i ls -l /tmp /usr >/dev/null; stat -c %s d/f; wc -m <d/f; "
             "cp -a d e; tar czf t.tgz e; rm -r e; tar xzf t.tgz; sed -i s/é/e/ e/f; awk '{print $1}' e/f; "
             "diff <(whoami) <(id -un); touch ~/h; sync; yes | head -1; flock d/f date +%Z; df . >/dev/null"),
        "f\n3\n2\ne\ny\nUTC\n");
}

ON_EACH_BACKEND(compatibility, pythons_library_works)
{
    put_file("helper.py", "VALUE = 7\n");
    expect_output(PYTHON("import asyncio, getpass, multiprocessing, os, socket, sqlite3, sys, helper\n"
                         "async def child(): return await (await asyncio.create_subprocess_exec('true')).wait()\n"
                         "print(asyncio.run(child()), multiprocessing.Pool(2).map(abs, [-1, -2]), helper.VALUE)\n"
                         "db = sqlite3.connect('db'); print(*db.execute('pragma journal_mode=wal'))\n"
                         "print(getpass.getuser(), sys.stdout.encoding, socket.gethostbyname(socket.gethostname()))\n"
                         "terminal, line = os.openpty(); os.write(line, b'pty'); print(os.read(terminal, 3))",
                         "--file", "helper.py"),
                  "0 [1, 2] 7\n('wal',)\nagent utf-8 127.0.0.1\nb'pty'\n");
}

ON_EACH_BACKEND(compatibility, a_stopped_child_does_not_disturb_its_parent)
{
    expect_output(BASH("sleep 500 & kill -STOP $!; sleep 0.2; /bin/true; echo alive"), "alive\n");
}

ON_EACH_BACKEND(compatibility, a_compiler_works)
{
    require_file("/usr/bin/cc", "gcc");
    expect_output(
        BASH("echo 'int puts(const char *); int main(void) { puts(\"built\"); }' >a.c && cc a.c -o /tmp/a && /tmp/a"),
        "built\n");
}

ON_EACH_BACKEND(compatibility, a_program_built_with_a_sanitizer_starts)
{
    require_file("/usr/bin/cc", "gcc");
    expect_output(BASH("echo 'int main(void) { return 0; }' >a.c && cc -fsanitize=address a.c && ./a.out", "--env",
                       "ASAN_OPTIONS=detect_leaks=0"),
                  "");
}

ON_EACH_BACKEND(compatibility, a_low_port_can_be_bound)
{
    expect_output(PYTHON("import socket; socket.create_server(('127.0.0.1', 80))"), "");
}

ON_EACH_BACKEND(compatibility, node_works)
{
    require_file("/usr/bin/node", "nodejs");
    put_file("script.js",
             "const out = require('child_process').execSync('echo child');\n"
             "require('fs').promises.writeFile('f', out).then(() => console.log(`${out}`.trim(), __filename));");
    expect_output(RUNTIER("run", "--json", "script.js"), "child /workspace/main.js\n");
}

Test(compatibility, the_language_comes_from_the_script_or_the_policy)
{
    use_backend("runc");
    put_file("tool", "#!/usr/bin/env -S python3.11 -u\r\nprint('python')\r\n");
    put_file("posix.sh", "#!/bin/sh\necho ${BASH_VERSION:-sh}\n");
    put_file("careful", "#!/bin/bash -e\nfalse\necho went on\n");
    expect_verdict(RUNTIER("run", "--json", "careful"), "exited", 1);
    put_file("plain.SH", "echo ${BASH_VERSION:+bash}\n");
    put_file("report.awk", "BEGIN { print ENVIRON[\"MODE\"] }\n");
    expect_output(RUNTIER("run", "--json", "tool"), "python\n");
    expect_output(RUNTIER("run", "--json", "posix.sh"), "sh\n");
    expect_output(RUNTIER("run", "--json", "plain.SH"), "bash\n");
    expect_refusal(RUNTIER("run", "--json", "report.awk"), "invalid", "invalid_request", "--lang");
    write_policy("", "languages: {awk: {command: [awk, -f], extension: awk, env: {MODE: added}}}");
    expect_output(RUNTIER("run", "--json", "report.awk"), "added\n");
    expect_output(run_with_input("echo piped $1", KEYS(runtier_path, "run", "--json", "--lang", "Shell", "-", "in")),
                  "piped in\n");
    expect_nothing_left();
}
