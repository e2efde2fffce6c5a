#include "cmd/runtier/trial/trial.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#include "backends/table.h"
#include "runtime/base/clock.h"
#include "runtime/base/yaml.h"

static int64_t lap(int64_t *since)
{
    int64_t began = *since;
    *since = clock_now();
    return *since - began;
}

static void run_job(struct trial *trial, struct prepared_sandbox *prepared, int cancel_fd)
{
    const struct job_io io = {-1, {-1, -1}, {-1, -1}, cancel_fd, -1, {.dir = -1}};
    struct arena *arena = &trial->result.arena;
    struct sandbox *sandbox = &prepared->sandbox;
    struct plan plan = plan_in_image(arena, prepared->plan, &prepared->image.record.env);
    for (size_t i = 0; i < plan.process.env.count; i++)
        names_add(arena, &trial->env, arena_string(arena, plan.process.env.items[i]));
    supervise(sandbox, &plan, &prepared->filter, &io, &trial->result);
    trial->idle_memory = sandbox->idle_memory;
    trial->sandbox_cpu_ns = cgroup_cpu_ns(&sandbox->cgroup);
    trial->throttled_periods = cgroup_throttled_periods(&sandbox->cgroup);
    trial->has_cpu_quota = cgroup_has_cpu_quota(&sandbox->cgroup);
}

void trial_run(struct trial *trial, struct engine *engine, const struct plan *plan, const struct runtime_class *class,
               int cancel_fd)
{
    struct prepared_sandbox prepared;
    struct error err;
    *trial = (struct trial){0};
    result_begin(&trial->result);
    int64_t since = clock_now();
    bool opened = prepared_open(&prepared, engine, plan, &err) == 0;
    trial->prepare_ns = lap(&since);
    trial->started = opened && prepared_start_class(&prepared, class, &err) == 0;
    trial->start_ns = lap(&since);
    memcpy(trial->sandbox_id, prepared.sandbox.lease.id, sizeof(trial->sandbox_id));
    if (trial->started)
        run_job(trial, &prepared, cancel_fd);
    else
        result_fail(&trial->result, &err);
    trial->job_ns = lap(&since);
    prepared_close(&prepared, TEARDOWN_WAIT);
    trial->teardown_ns = lap(&since);
}

void trial_free(struct trial *trial)
{
    result_free(&trial->result);
}

const char *trial_output(const struct trial *trial)
{
    return buffer_text(&trial->result.streams[0].kept.tail);
}

const char *trial_ending(struct arena *arena, const struct trial *trial)
{
    const struct result *result = &trial->result;
    const struct buffer *said = &result->streams[1].kept.tail;
    if (result->error.code != ERROR_NONE)
        return arena_string(arena, result->error.message);
    size_t end = said->length - (said->length && said->data[said->length - 1] == '\n'), start = end;
    while (start > 0 && said->data[start - 1] != '\n')
        start--;
    return arena_format(arena, "it ended as %s, with exit code %d%s%.200s", status_name(result->status),
                        result_exit_code(result), end > start ? ": " : "",
                        arena_copy(arena, buffer_text(said) + start, end - start));
}

int interruption_watch(struct error *err)
{
    struct sigaction hangup;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&signals, SIGHUP);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "cannot watch for signals");
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return fd;
}

int interruption_check(int cancel_fd, struct error *err)
{
    return poll(&(struct pollfd){cancel_fd, POLLIN, 0}, 1, 0) > 0 ? fail(err, ERROR_CANCELLED, "interrupted") : 0;
}

int policy_with_tree(struct policy *changed, const struct policy *policy, const struct node *tree, struct error *err)
{
    AUTO_FREE char *printed = NULL;
    AUTO_BUFFER struct buffer text = {0};
    size_t length = 0;
    *changed = (struct policy){0};
    FILE *out = open_memstream(&printed, &length);
    if (!out)
        return fail_errno(err, "cannot copy the policy");
    yaml_print(out, tree);
    fclose(out);
    buffer_append(&text, printed, length);
    return policy_parse(changed, policy->path, &text, backend_table, err);
}
