#include "runtime/policy/plan_program.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/wire/layout.h"

/* This is half of what Linux allows a new program with the job's stack size. gVisor allows no less. */
/* Linux and gVisor take 2 MiB. The rest is room for the variables of the image, of secrets and of proxies. */
enum { COMMAND_BYTES_MAX = 3 << 19, PAGE_BYTES = 4096 };

static struct variable base_variables[] = {
    {"PATH", SANDBOX_HOME "/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
    {"HOME", SANDBOX_HOME},
    {"USER", SANDBOX_USER},
    {"LOGNAME", SANDBOX_USER},
    {"LANG", "C.UTF-8"},
    {"PYTHONUNBUFFERED", "1"},
};

static struct variable terminal_variables[] = {{"TERM", "xterm"}};

static bool sets(const struct variables *variables, const char *name)
{
    for (size_t i = 0; i < variables->count; i++)
        if (strcmp(variables->items[i].name, name) == 0)
            return true;
    return false;
}

static void add_environment(struct plan *plan)
{
    const struct variables layers[] = {
        {base_variables, COUNT_OF(base_variables)},
        {terminal_variables, plan->process.terminal.columns ? COUNT_OF(terminal_variables) : 0},
        plan->process.language ? plan->process.language->env : (struct variables){0},
        plan->sandbox.role->env,
        plan->request->env,
    };
    for (size_t layer = 0; layer < COUNT_OF(layers); layer++) {
        for (size_t i = 0; i < layers[layer].count; i++) {
            const struct variable *variable = &layers[layer].items[i];
            bool overridden = false;
            for (size_t later = layer + 1; later < COUNT_OF(layers); later++)
                overridden |= sets(&layers[later], variable->name);
            if (!overridden)
                names_add(&plan->arena, &plan->process.env,
                          arena_format(&plan->arena, "%s=%s", variable->name, variable->value));
        }
        if (layer == 1)
            plan->process.default_env_count = plan->process.env.count;
    }
}

static bool is_set_in(const struct names *env, size_t from, const char *assignment)
{
    size_t length = strcspn(assignment, "=") + 1;
    for (size_t i = from; i < env->count; i++)
        if (strncmp(env->items[i], assignment, length) == 0)
            return true;
    return false;
}

struct plan plan_with_image_env(struct arena *arena, const struct plan *plan, const struct names *image_env)
{
    /*
     * These variables of the image are ignored: the job is not the image's user, and could not write to that user's
     * home.
     */
    struct names reserved = {0};
    for (const char *const *name = KEYS("HOME=", "USER=", "LOGNAME="); *name; name++)
        names_add(arena, &reserved, *name);
    /* An image's variable must not take the place of a secret either. */
    for (size_t i = 0; i < plan->sandbox.secrets.count; i++)
        names_add(arena, &reserved,
                  arena_format(arena, "%s=",
                               policy_find_secret(plan->sandbox.policy, plan->sandbox.secrets.items[i])->variable));
    struct plan view = *plan;
    view.process.env = (struct names){0};
    for (size_t i = 0; i < image_env->count; i++) {
        const char *variable = image_env->items[i];
        if (!is_set_in(&reserved, 0, variable) && !is_set_in(image_env, i + 1, variable) &&
            !is_set_in(&plan->process.env, plan->process.default_env_count, variable))
            names_add(arena, &view.process.env, variable);
    }
    const struct names from_image = view.process.env;
    for (size_t i = 0; i < plan->process.env.count; i++)
        if (!is_set_in(&from_image, 0, plan->process.env.items[i]))
            names_add(arena, &view.process.env, plan->process.env.items[i]);
    return view;
}

static void add_arguments(struct plan *plan, const struct names *arguments)
{
    for (size_t i = 0; i < arguments->count; i++)
        names_add(&plan->arena, &plan->process.argv, arguments->items[i]);
}

static const struct input_file *find_collision(const struct request *request, const char *name)
{
    for (size_t i = 0; i < request->file_count; i++) {
        const struct input_file *file = &request->files[i];
        if (path_is_within(file->path, name) || (file->type != FILE_DIRECTORY && path_is_within(name, file->path)))
            return file;
    }
    return NULL;
}

static int plan_code(struct plan *plan, struct error *err)
{
    const struct request *request = plan->request;
    plan->process.language = policy_find_language(plan->sandbox.policy, request->language);
    if (!plan->process.language) {
        struct names known = policy_language_names(&plan->arena, plan->sandbox.policy);
        return fail(err, ERROR_INVALID_REQUEST, "language: unknown language \"%.100s\"; %s", request->language,
                    SUGGEST(request->language, &known));
    }
    bool asks_outside = request->filename && strcmp(request->filename, FILENAME_OUTSIDE) == 0;
    const char *filename = asks_outside ? NULL : request->filename, *name = filename ?: "main.*";
    if (ends_with(name, ".*"))
        name = arena_format(&plan->arena, "%.*s%s", (int)strlen(name) - 1, name, plan->process.language->extension);
    const char *fault = path_workspace_fault(name);
    if (fault)
        return fail(err, ERROR_INVALID_REQUEST, "filename: \"%.200s\" %s", name, fault);
    const struct input_file *collision = find_collision(request, name);
    if (collision && filename)
        return fail(err, ERROR_INVALID_REQUEST,
                    "files: \"%.200s\" collides with %.200s, which holds the code; rename one, or run it as a command",
                    collision->path, name);
    plan->process.code_is_outside = asks_outside || collision || (request->in_session && !filename);
    if (plan->process.code_is_outside)
        name = arena_format(&plan->arena, SANDBOX_CODE_STEM ".%s", plan->process.language->extension);
    plan->process.files[plan->process.file_count++] = (struct input_file){
        .path = name, .contents = request->code, .type = plan->process.code_is_outside ? FILE_CODE : FILE_REGULAR};
    add_arguments(plan, &plan->process.language->command);
    add_arguments(plan, &request->interpreter_args);
    plan->process.script_index = plan->process.argv.count;
    names_add(
        &plan->arena, &plan->process.argv,
        arena_format(&plan->arena, "%s/%s", plan->process.code_is_outside ? SANDBOX_CODE : SANDBOX_WORKSPACE, name));
    add_arguments(plan, &request->args);
    return 0;
}

void plan_move_code_outside(struct arena *arena, struct process_plan *plan)
{
    struct input_file *files = arena_alloc(arena, plan->file_count, sizeof(*files));
    plan->files = memcpy(files, plan->files, plan->file_count * sizeof(*files));
    files[0].path = arena_format(arena, SANDBOX_CODE_STEM ".%s", plan->language->extension);
    files[0].type = FILE_CODE;
    plan->argv = names_copy(arena, &plan->argv);
    plan->argv.items[plan->script_index] = arena_format(arena, SANDBOX_CODE "/%s", files[0].path);
    plan->code_is_outside = true;
}

static size_t bytes_on_stack(const struct names *strings)
{
    size_t total = 0;
    for (size_t i = 0; i < strings->count; i++)
        total += strlen(strings->items[i]) + 1 + sizeof(char *);
    return total;
}

static int compare_paths_backwards(const void *left, const void *right)
{
    return strcmp(((const struct input_file *)right)->path, ((const struct input_file *)left)->path);
}

/* A directory comes after everything in it, since filling it changes its time and its final mode may forbid writing. */
static void plan_files(struct plan *plan)
{
    const struct request *request = plan->request;
    for (size_t i = 0; i < request->file_count; i++)
        if (request->files[i].type != FILE_DIRECTORY)
            plan->process.files[plan->process.file_count++] = request->files[i];
    size_t first = plan->process.file_count;
    for (size_t i = 0; i < request->file_count; i++)
        if (request->files[i].type == FILE_DIRECTORY)
            plan->process.files[plan->process.file_count++] = request->files[i];
    qsort(plan->process.files + first, plan->process.file_count - first, sizeof(*plan->process.files),
          compare_paths_backwards);
}

int plan_program(struct plan *plan, struct error *err)
{
    const struct request *request = plan->request;
    plan->process.files = arena_alloc(&plan->arena, request->file_count + 1, sizeof(*plan->process.files));
    if (!bytes_are_present(request->code))
        add_arguments(plan, &request->argv);
    else if (plan_code(plan, err) < 0)
        return -1;
    plan->process.cwd = request->cwd;
    plan->process.terminal = request->tty;
    plan->process.input = request->input;
    plan->process.collect = request->collect;
    plan_files(plan);
    return 0;
}

int plan_environment(struct plan *plan, struct error *err)
{
    add_environment(plan);
    if (bytes_on_stack(&plan->process.argv) + bytes_on_stack(&plan->process.env) > COMMAND_BYTES_MAX)
        return fail(err, ERROR_TOO_LARGE,
                    "args, argv and env are more than the maximum of 1.5 MiB together; pass a file");
    return 0;
}

uint64_t plan_file_bytes(const struct process_plan *plan)
{
    uint64_t needed = 0;
    for (size_t i = 0; i < plan->file_count; i++)
        if (plan->files[i].type != FILE_LINK)
            needed += (plan->files[i].contents.length + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    return needed;
}

int plan_check_files_fit(const struct plan *plan, uint64_t other_bytes, struct error *err)
{
    uint64_t needed = plan_file_bytes(&plan->process) + other_bytes;
    /* The workspace is in memory, so both limits apply. */
    static const enum limit_key keys[] = {LIMIT_DISK, LIMIT_MEMORY};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (needed > plan->sandbox.limits.value[keys[i]])
            return fail(err, ERROR_TOO_LARGE, "files: they need %s in the workspace, but limits.%s is %s; raise it",
                        LIMIT_TEXT(LIMIT_DISK, needed), limit_name(keys[i]),
                        LIMIT_TEXT(keys[i], plan->sandbox.limits.value[keys[i]]));
    return 0;
}
