/* Tests runtier-enter by itself, for the framed stdin that only Kata's Go shim needs. */
#include <unistd.h>

#include "runtime/wire/entry.h"
#include "test/e2e/harness.h"

SUITE(enter);

/* The program's stdin stays open until it has exited, as a guest's does. */
static struct outcome run_framed(const char *input, size_t length, const char *script)
{
    const char *helper =
        FORMAT("%.*s../libexec/runtier/runtier-enter", (int)(basename(runtier_path) - runtier_path), runtier_path);
    const char *settings = FORMAT(ENTRY_FRAMED_INPUT "%0*d", (int)(2 * sizeof(struct entry_settings)), 0);
    struct process process = start_program(KEYS(helper, settings, "python3", "-c", script));
    cr_assert_eq(write(process.in, input, length), (ssize_t)length);
    await_output(process, "done");
    return finish(process, "", 0);
}

Test(enter, framed_input_ends_without_being_closed_and_its_relay_is_nobodys_child)
{
    static const char input[] = "F\2\0a\0\1\0b\0\0";
    const char *script = "import os, sys\nsaid = repr(sys.stdin.read())\n"
                         "try: os.wait()\nexcept ChildProcessError: print(said, file=sys.stderr)\nprint('done')";
    expect_text(run_framed(input, sizeof(input) - 1, script).err, "'a\\x00b'\n");
    expect_text(run_framed("N", 1, script).err, "''\n");
}
