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
#include "cmd/init/pod.h"
#include "cmd/init/resources.h"
#include "cmd/init/task_limit.h"
#include "runtime/base/text.h"
#include "runtime/wire/pod_layout.h"

int main(int argc, char **argv)
{
    /* It ends a job by killing every process that it can see, which anywhere else would be a disaster. */
    if (getpid() != 1) {
        fputs("runtier-init runs only as the first process of a sandbox; use runtier run\n", stderr);
        return EXIT_CANNOT_RUN;
    }
    struct account_ids account;
    bool has_account = argc > 1 && starts_with(argv[1], SANDBOX_ACCOUNT_FLAG);
    bool is_in_pod = argc > 1 && starts_with(argv[1], POD_INIT_FLAG);
    const char *job_file = argv[1 + (has_account || is_in_pod)];
    init = (struct init){.link = link_make(SIDE_INIT), .to_host = job_file ? -1 : STDOUT_FILENO};
    if (has_account && !account_ids_parse(argv[1] + strlen(SANDBOX_ACCOUNT_FLAG), &account))
        init_fail("the init got a bad account");
    umask(022);
    /* Jobs inherit this, so one still starts after another has made the workspace unsearchable, and can undo that. */
    if (chdir(SANDBOX_WORKSPACE) < 0)
        init_fail("the init cannot enter the workspace: %s", strerror(errno));
    if (has_account)
        task_limit_setup();
    identity_drop_privileges(has_account ? &account : NULL, is_in_pod);
    resources_setup();
    children_setup();
    if (is_in_pod)
        pod_setup(argv[1] + strlen(POD_INIT_FLAG));
    if (job_file)
        return job_file_run(job_file);
    dispatch_serve(STDIN_FILENO, STDOUT_FILENO);
    return 0;
}
