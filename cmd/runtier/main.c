/* The program `runtier`: finds the verb, and hands it the parsed command line. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cmd/runtier/verbs.h"
#include "runtime/base/version.h"

#define JOB_FORMS(verb) \
    "runtier " verb " [FLAGS] SCRIPT [ARG...]\n" \
    "       runtier " verb " [FLAGS] --lang LANG -c CODE [ARG...]\n" \
    "       runtier " verb " [FLAGS] -- COMMAND [ARG...]\n" \
    "       runtier " verb " [FLAGS] --request FILE|-"

static const struct verb {
    const char *name, *summary, *usage;
    int (*execute)(struct invocation *invocation);
    unsigned groups;
    bool takes_operands;
} verbs[] = {
    {"run", "Run a job at the isolation that its role deserves", JOB_FORMS("run"), verb_run, GROUP_JOB, true},
    {"batch", "Run many jobs from one JSON file, and print a result a line", "runtier batch FILE|- [FLAGS]", verb_batch,
     GROUP_BATCH, true},
    {"explain", "Show the decision for a job and the rule behind each value; run nothing", JOB_FORMS("explain"),
     verb_explain, GROUP_JOB, true},
    {"bundle", "Write a job as an OCI bundle that a bare runtime can run", JOB_FORMS("bundle --to DIR"), verb_bundle,
     GROUP_JOB | GROUP_BUNDLE, true},
    {"doctor", "Start each runtime class, and say which work here and how to mend the rest", "runtier doctor [FLAGS]",
     verb_doctor, 0, false},
    {"verify", "Try each promise for each role on this host, with harmless probes", "runtier verify [FLAGS]",
     verb_verify, GROUP_VERIFY, false},
    {"bench", "Measure what each runtime class costs on this host",
     "runtier bench [--quick] [--out DIR] [FLAGS]\n"
     "       runtier bench compare BEFORE AFTER [FLAGS]\n"
     "       runtier bench report|overhead RESULTS [FLAGS]",
     verb_bench, GROUP_BENCH, true},
    {"policy", "Check a policy, show the one in force, or review a change to it",
     "runtier policy check|show [FILE] [FLAGS]\n       runtier policy diff OLD NEW [FLAGS]", verb_policy, GROUP_POLICY,
     true},
    {"token", "Make a token for a caller of the server, and its line for the policy", "runtier token new [FLAGS]",
     verb_token, GROUP_TOKEN, true},
    {"image", "Import, pull, list, inspect and remove the images that jobs run in",
     "runtier image import NAME SOURCE [FLAGS]\n"
     "       runtier image pull REF [FLAGS]\n"
     "       runtier image inspect|rm NAME|DIGEST [FLAGS]\n"
     "       runtier image list|gc [FLAGS]\n\n"
     "SOURCE is oci:DIR[:TAG], oci-archive:FILE[:TAG], docker-archive:FILE[:TAG], a root's folder or tar, or - for "
     "stdin",
     verb_image, 0, true},
    {"serve", "Serve the HTTP API, with warm pools and sessions", "runtier serve --socket PATH [FLAGS]", verb_serve,
     GROUP_SERVE, false},
    {"session", "Create, list, work in, pause, copy or end sessions on a server",
     "runtier session create|list [FLAGS]\n       runtier session rm|ps ID|NAME [FLAGS]\n"
     "       runtier session pause|resume|snapshot|fork ID|NAME [FLAGS]\n"
     "       runtier session expire ID|NAME TIME|max [FLAGS]\n"
     "       runtier session label ID|NAME [K=V...] [FLAGS]\n"
     "       runtier session inspect ID|NAME [PROCESS] [FLAGS]\n"
     "       runtier session logs|kill ID|NAME PROCESS [FLAGS]\n"
     "       runtier session cp PATH|- ID:PATH [FLAGS]\n"
     "       runtier session cp ID:PATH PATH|- [FLAGS]\n"
     "       runtier session forward ID|NAME LOCAL:REMOTE [FLAGS]",
     verb_session, GROUP_SESSION, true},
    {"snapshot", "List or delete your snapshots of sessions on a server",
     "runtier snapshot list [FLAGS]\n       runtier snapshot rm ID [FLAGS]\n\n"
     "`runtier session snapshot` makes one, and `runtier session create --snapshot` starts from one",
     verb_snapshot, GROUP_CLIENT, true},
    {"ps", "List what runs or waits on a server", "runtier ps [FLAGS]", verb_ps, GROUP_CLIENT, false},
    {"kill", "End a job, a batch or a session's background processes on a server", "runtier kill ID [FLAGS]", verb_kill,
     GROUP_CLIENT, true},
    {"k8s", "Write a RuntimeClass for each role, or turn existing ones into runtime classes",
     "runtier k8s manifests [FLAGS]\n       runtier k8s import FILE|- [FLAGS]", verb_k8s, GROUP_K8S, true},
    {"engine-config", "Print the configuration that registers runtier-oci with an engine",
     "runtier engine-config containerd|crio|docker|podman [FLAGS]", verb_engine_config, GROUP_ENGINE, true},
    {"mcp", "Give an MCP client tools that run code as one role, over stdin and stdout",
     "runtier mcp --role ROLE [FLAGS]", verb_mcp, GROUP_MCP, false},
    {"audit", "List the audit log, or verify its chain", "runtier audit list|verify [FLAGS]", verb_audit, GROUP_AUDIT,
     true},
    {"gc", "Clear what a crash left, and caches that are out of date", "runtier gc [FLAGS]", verb_gc, 0, false},
};

static void print_help(FILE *out, const struct verb *verb)
{
    if (verb) {
        fprintf(out, "usage: %s\n\n%s.\n", verb->usage, verb->summary);
    } else {
        fputs("usage: runtier VERB [FLAGS] ...\n\nVerbs:\n", out);
        for (size_t i = 0; i < COUNT_OF(verbs); i++)
            fprintf(out, "  %-13s %s\n", verbs[i].name, verbs[i].summary);
    }
    fputs("\nFlags:\n", out);
    options_print(out, verb ? verb->groups : 0);
    if (!verb)
        fputs("\nSee `runtier VERB --help` for each verb's own flags.\n", out);
}

static const struct verb *take_verb(struct invocation *invocation, char ***arguments)
{
    struct names known = {0};
    if (**arguments && strcmp(**arguments, "help") == 0)
        names_add(&invocation->arena, &invocation->values[OPTION_HELP], *(*arguments)++);
    const char *name = **arguments;
    for (size_t i = 0; name && i < COUNT_OF(verbs); i++) {
        names_add(&invocation->arena, &known, verbs[i].name);
        if (strcmp(name, verbs[i].name) == 0) {
            ++*arguments;
            return &verbs[i];
        }
    }
    if (name && invocation->usage.code == ERROR_NONE)
        error_set(&invocation->usage, ERROR_INVALID_REQUEST, "unknown verb %.100s; %s", name, SUGGEST(name, &known));
    return NULL;
}

static void take_arguments(struct invocation *invocation, const struct verb *verb, char **arguments)
{
    for (bool flags_allowed = true;; arguments++) {
        if (flags_allowed)
            options_parse(invocation, verb->groups, &arguments);
        if (!*arguments)
            break;
        names_add(&invocation->arena, &invocation->operands, *arguments);
        /* Arguments after a job's script belong to the script, even if they look like flags. */
        flags_allowed = !(verb->groups & GROUP_JOB);
    }
    if (invocation->operands.count && !verb->takes_operands && invocation->usage.code == ERROR_NONE)
        error_set(&invocation->usage, ERROR_INVALID_REQUEST, "%s takes no argument such as %.100s", verb->name,
                  invocation->operands.items[0]);
    if (verb->groups & (GROUP_JOB | GROUP_SESSION | GROUP_MCP | GROUP_CLIENT | GROUP_BATCH))
        option_check_server(invocation);
}

static int dispatch(struct invocation *invocation, char **arguments)
{
    options_parse(invocation, 0, &arguments);
    const struct verb *verb = take_verb(invocation, &arguments);
    if (verb)
        take_arguments(invocation, verb, arguments);

    if (option_value(invocation, OPTION_VERSION)) {
        puts("runtier " RUNTIER_VERSION);
        return 0;
    }
    if (option_value(invocation, OPTION_HELP)) {
        print_help(stdout, verb);
        return 0;
    }
    /* `run` reports even a usage error as a job's result. */
    if (invocation->usage.code != ERROR_NONE && !(verb && verb->execute == verb_run))
        return report_failure(invocation, &invocation->usage, EXIT_CANNOT_RUN);
    if (verb)
        return verb->execute(invocation);
    print_help(stderr, NULL);
    return EXIT_CANNOT_RUN;
}

int main(int argc, char **argv)
{
    /*
     * If stdio were left closed, the next file opened, perhaps the audit log, would become a standard stream. A closed
     * stdout is opened read-only, so that writing to it still fails.
     */
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd == STDERR_FILENO ? O_WRONLY : O_RDONLY) != fd)
            return EXIT_CANNOT_RUN;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);

    struct invocation invocation = {0};
    int exit_code = dispatch(&invocation, argv + (argc > 0));
    arena_free(&invocation.arena);
    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE) {
        say("cannot write to stdout: %s", strerror(errno));
        return EXIT_CANNOT_RUN;
    }
    return exit_code;
}
