/*
 * PID 1 of every sandbox. Runtimes disagree on exit codes, rlimits, seccomp and stdio, so the init does all of those
 * itself, the same way everywhere. It serves the host over its stdin and stdout; see docs/protocol.md.
 * Given a file, it takes one job from there and behaves like that job's command. This is how a written bundle runs.
 */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/init/children.h"
#include "cmd/init/dispatch.h"
#include "cmd/init/identity.h"
#include "cmd/init/job_file.h"
#include "cmd/init/resources.h"

int main(int argc, char **argv)
{
    /* It ends a job by killing every process that it can see, which anywhere else would be a disaster. */
    if (getpid() != 1) {
        fputs("runtier-init runs only as the first process of a sandbox; use runtier run\n", stderr);
        return EXIT_CANNOT_RUN;
    }
    init = (struct init){.link = link_make(SIDE_INIT), .to_host = argc > 1 ? -1 : STDOUT_FILENO};
    umask(022);
    /* Jobs inherit this, so one still starts after another has made the workspace unsearchable, and can undo that. */
    if (chdir(SANDBOX_WORKSPACE) < 0)
        init_fail("the init cannot enter the workspace: %s", strerror(errno));
    identity_drop_privileges();
    resources_setup();
    children_setup();
    if (argc > 1)
        return job_file_run(argv[1]);
    dispatch_serve(STDIN_FILENO, STDOUT_FILENO);
    return 0;
}
