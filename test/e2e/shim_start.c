/*
 * Releases of containerd start a shim in different ways. No single package has them all, so a script imitates each of
 * them in front of the real shim. Its field numbers are those of containerd's bootstrap.proto.
 */
#include "test/e2e/harness.h"

SUITE(shim_start);

/* `before` sees stdin as `given`. `answer` is what to print, from `address` and `version`. */
static void expect_a_job_to_run(const char *before, const char *answer)
{
    use_backend("shim");
    put_script("shim",
               FORMAT("#!/usr/bin/python3\nimport json, os, subprocess, sys\nreal = ['%s', *sys.argv[1:]]\n"
                      "if sys.argv[-1] != 'start': os.execv(real[0], real)\n"
                      "def field(number, text): return bytes([number << 3 | 2, len(text)]) + text.encode()\n"
                      "def flag(name): return sys.argv[sys.argv.index(name) + 1]\n"
                      "params = field(1, flag('-id')) + field(2, flag('-namespace'))\n"
                      "params += field(5, os.environ['TTRPC_ADDRESS']) + field(6, flag('-address'))\n"
                      "given = sys.stdin.buffer.read()\n%s\n"
                      "def start(stdin): return subprocess.run(real, input=stdin, stdout=subprocess.PIPE).stdout\n"
                      "said = start(b'') or start(params)\n"
                      "address = said[said.index(b'unix://'):].split(b'\"')[0].split(b'\\x1a')[0].decode().strip()\n"
                      "version = 2 if said.startswith(b'unix://') else 3\n"
                      "packed = bytes([8, version]) + field(2, address) + field(3, 'ttrpc')\n"
                      "print('a warning', file=sys.stderr, flush=True)\nsys.stdout.buffer.write(%s)\n",
                      require_program(RUNC_SHIM), before, answer));
    put_file("policy.yaml", "runtime_classes: {class: {backend: shim, path: ./shim, start_timeout: 5m}}\n"
                            "tiers: [{name: tier, runtime_classes: [class]}]\n"
                            "roles: {job: {tier: tier}}\ndefault_role: job\n");
    expect_output(BASH("echo ran"), "ran\n");
    expect_nothing_left();
}

Test(shim_start, containerd_1_6_takes_no_parameters)
{
    expect_a_job_to_run("if given: sys.exit('type with url not found')",
                        "json.dumps({'address': address, 'version': version}).encode()");
}

Test(shim_start, containerd_2_3_answers_in_protobuf)
{
    expect_a_job_to_run("", "packed");
}

Test(shim_start, containerd_2_4_needs_parameters)
{
    expect_a_job_to_run("if not given.startswith(params): sys.exit('no bootstrap parameters')", "packed");
}
