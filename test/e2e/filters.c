/* seccomp filters, as seen from inside a job. */
#include "test/e2e/harness.h"

#define PODMAN_PROFILE "/usr/share/containers/seccomp.json"

/* attempt() prints the name of the errno, or ok. */
#define PROBE \
    "import ctypes, errno, os, socket, subprocess, threading\nlibc = ctypes.CDLL(None, use_errno=True)\n" \
    "def attempt(*actions):\n    for action in actions:\n        try: failure = ctypes.get_errno() if action() == -1 " \
    "else 0\n" \
    "        except OSError as e: failure = e.errno\n        print(errno.errorcode.get(failure, 'ok'), end=' ')\n" \
    "def thread(): t = threading.Thread(target=os.getpid); t.start(); t.join()\n" \
    "def child(): subprocess.run(['true'])\n"

SUITE(filters);

ON_EACH_BACKEND(filters, default_denies_the_dangerous_and_allows_the_usual)
{
    expect_output(
        PYTHON(PROBE "attempt(lambda: libc.ptrace(0, 0, 0, 0), lambda: libc.unshare(0x10000000),\n"
                     "  lambda: libc.syscall(425, 1, 0), lambda: socket.socket(40), lambda: libc.syscall(435, 0, 0),\n"
                     "  thread, child, socket.socket, os.sync)"),
        "EPERM EPERM ENOSYS ENOSYS ENOSYS ok ok ok ok ");
}

ON_EACH_BACKEND(filters, strict_forbids_processes_and_internet_sockets_but_not_threads)
{
    write_policy("seccomp: strict", "");
    expect_output(PYTHON(PROBE
                         "attempt(os.fork, child, lambda: os.posix_spawn('/bin/true', ['true'], {}), socket.socket,\n"
                         "  lambda: socket.socket(socket.AF_INET6), thread, socket.socketpair)"),
                  "EPERM EPERM EPERM EPERM EPERM ok ok ");
    require_file("/usr/bin/node", "nodejs");
    expect_output(RUNTIER("run", "--json", "--lang", "js", "-c", "setTimeout(() => console.log(1), 1)"), "1\n");
}

ON_EACH_BACKEND(filters, a_profile_is_added_to_default_unless_it_replaces_it)
{
    put_file("extra.json", "{\"defaultAction\": \"SCMP_ACT_ALLOW\", \"syscalls\": ["
                           "{\"names\": [\"mkdir\", \"mkdirat\"], \"action\": \"SCMP_ACT_ERRNO\", \"errnoRet\": 13},"
                           "{\"names\": [\"umask\"], \"action\": \"SCMP_ACT_ERRNO\", \"errno\": \"EROFS\","
                           " \"args\": [{\"index\": 0, \"value\": 63, \"op\": \"SCMP_CMP_EQ\"}]}]}");
    const char *job = PROBE "attempt(lambda: os.mkdir('d'), lambda: libc.umask(0o22), lambda: libc.unshare(0))\n"
                            "print(libc.umask(0o77) < 0)";
    write_policy("seccomp: extra.json", "");
    expect_output(PYTHON(job), "EACCES ok EPERM True\n");
    write_policy("seccomp: {path: extra.json, replace: true}", "");
    expect_output(PYTHON(job), "EACCES ok ok True\n");
}

ON_EACH_BACKEND(filters, a_killing_rule_kills)
{
    put_file("kill.json", "{\"defaultAction\": \"SCMP_ACT_ALLOW\", "
                          "\"syscalls\": [{\"names\": [\"ptrace\"], \"action\": \"SCMP_ACT_KILL_PROCESS\"}]}");
    write_policy("seccomp: kill.json", "");
    struct outcome run = PYTHON(PROBE "libc.ptrace(0, 0, 0, 0)");
    expect_verdict(run, "signaled", 159);
    expect_text(at(run, "signal"), "SIGSYS");
}

ON_EACH_BACKEND(filters, podmans_profile_works)
{
    require_file(PODMAN_PROFILE, "golang-github-containers-common");
    const char *job = PROBE "attempt(thread, child, socket.socket, lambda: libc.chroot(b'/'))";
    write_policy("seccomp: " PODMAN_PROFILE, "");
    expect_output(PYTHON(job), "ok ok ok EPERM ");
    write_policy("seccomp: {path: " PODMAN_PROFILE ", replace: true}", "");
    expect_output(PYTHON(job), "ok ok ok EPERM ");
    expect_text(RUNTIER("policy", "check").err, "");
}

ON_EACH_BACKEND(filters, denials_appended_to_podmans_profile_hold)
{
    require_file(PODMAN_PROFILE, "golang-github-containers-common");
    const char *append = "import json, sys\nprofile = json.load(open('" PODMAN_PROFILE "'))\nprofile['syscalls'] += [\n"
                         "  {'names': ['mkdir', 'mkdirat'], 'action': 'SCMP_ACT_ERRNO'},\n"
                         "  {'names': ['fchmod'], 'action': 'SCMP_ACT_ERRNO', 'args': [{'index': 1, 'value': 0o777, "
                         "'op': 'SCMP_CMP_EQ'}]}]\n"
                         "json.dump(profile, sys.stdout)";
    put_file("appended.json", run_with_input("", KEYS(require_program("python3"), "-c", append)).out);
    for (const char *const *setting = KEYS("appended.json", "{path: appended.json, replace: true}"); *setting;
         setting++) {
        write_policy(FORMAT("seccomp: %s", *setting), "");
        expect_output(
            PYTHON(PROBE "fd = os.open('a', os.O_CREAT)\n"
                         "attempt(lambda: os.mkdir('d'), lambda: os.fchmod(fd, 0o777), lambda: os.fchmod(fd, 0o600))"),
            "EPERM EPERM ok ");
    }
}

ON_EACH_BACKEND(filters, a_profile_that_stops_every_job_is_warned_of_and_fails_clearly)
{
    put_file("none.json", "{\"defaultAction\": \"SCMP_ACT_ERRNO\"}");
    write_policy("seccomp: none.json", "");
    expect_contains(RUNTIER("policy", "check").err, "no job can start");
    expect_contains(RUNTIER("explain", "--", "true").out, "no job can start");
    cr_assert_eq(RUNTIER("doctor").exit_code, 1);
    struct outcome run = BASH("true");
    expect_verdict(run, "exec_failed", 126);
    expect_contains(at(run, "error.message"), "seccomp");
}

#if defined(__x86_64__)
ON_EACH_BACKEND(filters, foreign_abis_are_denied)
{
    require_file("/usr/bin/cc", "gcc");
    /*
     * This calls getpid through the 32-bit and x32 ABIs. A kernel without the first kills the process, which also
     * denies the call.
     */
    put_file("abi.c",
             "#include <unistd.h>\nint main(int count, char **words) { long result;\n"
             "if (count > 1) __asm__ volatile(\"int $0x80\" : \"=a\"(result) : \"a\"(20), \"D\"(-1) : \"memory\");\n"
             "else result = syscall(0x40000000 | 39);\nreturn result == getpid() ? 42 : 0; }\n");
    expect_output(BASH("cc abi.c && { ./a.out; echo $?; ./a.out 32; test $? != 42; }", "--file", "abi.c"), "0\n");
}
#endif

Test(filters, a_filter_is_cached_and_never_stale_or_spoiled)
{
    const char *job = PROBE "attempt(lambda: os.mkdir('d'))";
    const char *profile =
        "{\"defaultAction\": \"SCMP_ACT_ALLOW\", \"syscalls\": [{\"names\": [\"mkdir\", \"mkdirat\"], "
        "\"action\": \"SCMP_ACT_ERRNO\", \"errnoRet\": ";
    use_backend("runc");
    write_policy("seccomp: p.json", "");
    put_file("p.json", FORMAT("%s13}]}", profile));
    expect_output(PYTHON(job), "EACCES ");
    const char *before = run_with_input("", KEYS("ls", "-i", "state/cache/seccomp")).out;
    expect_output(PYTHON(job), "EACCES ");
    expect_text(run_with_input("", KEYS("ls", "-i", "state/cache/seccomp")).out, before);

    run_with_input("", KEYS("sh", "-c", "truncate -s 800 state/cache/seccomp/*"));
    expect_output(PYTHON(job), "EACCES ");
    put_file("p.json", FORMAT("%s30}]}", profile));
    expect_output(PYTHON(job), "EROFS ");
    put_file("p.json", "{");
    expect_refusal(PYTHON(job), "invalid", "invalid_policy", "p.json");
    expect_nothing_left();
}
