#include "cmd/runtier/request_flags.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cmd/runtier/host_files.h"
#include "cmd/runtier/terminal.h"
#include "runtime/base/files.h"
#include "runtime/base/text.h"

struct request_builder {
    struct request *request;
    const struct invocation *invocation;
    const struct policy *policy;
    struct document flags;
    bool stdin_is_used;
};

static int read_source(struct request_builder *builder, const char *path, const char *what, struct buffer *text,
                       struct error *err)
{
    bool from_stdin = strcmp(path, "-") == 0;
    builder->stdin_is_used |= from_stdin;
    if ((from_stdin ? read_fd(STDIN_FILENO, "stdin", REQUEST_BYTES_MAX, text, err)
                    : read_file(AT_FDCWD, path, REQUEST_BYTES_MAX, text, err)) < 0)
        return fail_as(err, err->code == ERROR_TOO_LARGE ? ERROR_TOO_LARGE : ERROR_INVALID_REQUEST, "%s", what);
    return 0;
}

/* Also keeps the interpreter's options from the #! line, since a script may rely on one such as -e. */
static const struct language *read_interpreter_line(const struct policy *policy, struct request *request)
{
    const char *code = request->code.data + (starts_with(request->code.data, "\xEF\xBB\xBF") ? 3 : 0);
    const struct language *language = NULL;
    if (!starts_with(code, "#!"))
        return NULL;
    char *rest = arena_copy(&request->arena, code + 2, strnlen(code + 2, 256));
    rest[strcspn(rest, "\r\n")] = '\0';
    for (char *word; (word = strsep(&rest, " \t"));) {
        char *name = basename(word);
        if (language && *word)
            names_add(&request->arena, &request->interpreter_args, word);
        if (language || !*name || strcmp(name, "env") == 0 || word[0] == '-' || strchr(word, '='))
            continue;
        if (!policy_find_language(policy, name))
            name[strcspn(name, "0123456789")] = '\0'; /* as in python3.11 */
        if (!(language = policy_find_language(policy, name)))
            return NULL;
    }
    return language;
}

/* The #! line takes precedence over the extension, as it would if the file were executed. It tells sh from bash. */
static const char *guess_language(const struct policy *policy, const char *path, struct request *request)
{
    const struct language *language = read_interpreter_line(policy, request);
    const char *dot = strrchr(basename(path), '.');
    for (size_t i = 0; !language && dot && i < policy->language_count; i++)
        if (strcasecmp(policy->languages[i].extension, dot + 1) == 0)
            language = &policy->languages[i];
    if (!language && dot)
        language = policy_find_language(policy, dot + 1);
    return language ? language->name : NULL;
}

static int take_script(struct request_builder *builder, const char *path, struct error *err)
{
    struct request *request = builder->request;
    AUTO_BUFFER struct buffer code = {0};
    if (strcmp(path, "-") != 0 && access(path, F_OK) < 0 && errno == ENOENT)
        return fail(err, ERROR_INVALID_REQUEST, "there is no script %.300s; to run a command, put -- before it", path);
    if (read_source(builder, path, "script", &code, err) < 0)
        return -1;
    request->code = (struct bytes){arena_copy(&request->arena, code.data, code.length), code.length};
    if (!option_value(builder->invocation, OPTION_LANG) &&
        !(request->language = guess_language(builder->policy, path, request)))
        return fail(err, ERROR_INVALID_REQUEST,
                    "cannot tell the language of %.300s from its name or a #! line; give --lang, or put -- before a "
                    "command",
                    path);
    return 0;
}

static int take_program(struct request_builder *builder, struct error *err)
{
    const struct invocation *invocation = builder->invocation;
    struct request *request = builder->request;
    struct names words = invocation->operands;
    const char *code = option_value(invocation, OPTION_CODE);
    if (code) {
        request->code = (struct bytes){code, strlen(code)};
        request->has_argv = false;
    } else if (words.count && invocation->after_dashes) {
        request->argv = words;
        request->has_argv = true;
        request->code.data = request->language = request->filename = NULL;
        request->has_args = false;
        request->interpreter_args.count = 0;
        return 0;
    } else if (words.count) {
        if (take_script(builder, words.items[0], err) < 0)
            return -1;
        request->has_argv = false;
        words = (struct names){words.items + 1, words.count - 1};
    } else if (!option_value(invocation, OPTION_REQUEST)) {
        return fail(err, ERROR_INVALID_REQUEST,
                    "there is nothing to run; give a SCRIPT, --lang LANG -c CODE, -- COMMAND or --request FILE");
    }
    if (words.count) {
        request->args = words;
        request->has_args = true;
    }
    return 0;
}

static int take_variable(struct request_builder *builder, const struct field *flag, struct error *err)
{
    const char *text = flag->node->text, *equals = strchr(text, '=');
    if (!equals)
        return field_fail(flag, err, "write %.100s=VALUE; nothing is taken from your own environment", text);
    return variables_add(&builder->request->env, flag,
                         arena_copy(&builder->request->arena, text, (size_t)(equals - text)), equals + 1, err);
}

static int take_destination(struct request_builder *builder, const struct field *flag, struct error *err)
{
    struct request *request = builder->request;
    if (strcmp(flag->node->text, "none") != 0)
        return destination_read(flag, ARENA_PUSH(&request->arena, request->network.items, request->network.count), err);
    if (builder->invocation->values[OPTION_NETWORK].count > 1)
        return field_fail(flag, err, "none cannot be combined with a destination");
    return 0;
}

static int take_value(struct request_builder *builder, enum option option, const char *text, struct error *err)
{
    struct request *request = builder->request;
    struct field flag = field_of_text(&builder->flags, option_flag(option), text);
    const char **const names[OPTION_COUNT] = {
        [OPTION_ROLE] = &request->role,     [OPTION_TIER] = &request->tier, [OPTION_IMAGE] = &request->image,
        [OPTION_LANG] = &request->language, [OPTION_KEY] = &request->key,   [OPTION_CWD] = &request->cwd,
        [OPTION_USER] = &request->user,
    };
    if (names[option])
        return field_name(&flag, names[option], err);
    if (option >= OPTION_TIMEOUT && option <= OPTION_CPU_TIME) {
        enum limit_key key = (enum limit_key)(option - OPTION_TIMEOUT);
        return limit_read(&flag, key, &request->limits.value[key], err);
    }
    switch (option) {
    case OPTION_TTY:
        request->tty = own_terminal_size();
        return 0;
    case OPTION_ENV:
        return take_variable(builder, &flag, err);
    case OPTION_LABEL:
        return labels_add_assignment(&request->labels, &flag, err);
    case OPTION_COLLECT:
        return request_add_pattern(request, &flag, err);
    case OPTION_NETWORK:
        return take_destination(builder, &flag, err);
    case OPTION_SECRET:
        names_add(&request->arena, &request->secrets, text);
        return 0;
    default:
        return 0;
    }
}

static int take_flags(struct request_builder *builder, struct error *err)
{
    const struct names *values = builder->invocation->values;
    struct request *request = builder->request;
    if (values[OPTION_COLLECT].count)
        request->collect = (struct names){0};
    if (values[OPTION_NETWORK].count)
        request->network = (struct destinations){0};
    if (values[OPTION_SECRET].count)
        request->secrets = (struct names){0};
    request->has_network |= values[OPTION_NETWORK].count > 0;
    request->has_secrets |= values[OPTION_SECRET].count > 0;

    for (enum option option = 0; option < OPTION_COUNT; option++)
        for (size_t i = 0; i < values[option].count; i++)
            if (take_value(builder, option, values[option].items[i], err) < 0)
                return -1;
    return host_files_add(request, &builder->flags, &values[OPTION_FILE], err);
}

int request_from_flags(struct request *request, const struct invocation *invocation, const struct policy *policy,
                       bool *stdin_is_used, struct error *err)
{
    struct request_builder builder = {.request = request,
                                      .invocation = invocation,
                                      .policy = policy,
                                      .flags = {NULL, ERROR_INVALID_REQUEST, &request->arena},
                                      .stdin_is_used = false};
    const char *file = option_value(invocation, OPTION_REQUEST);
    AUTO_BUFFER struct buffer text = {0};
    if (file && (read_source(&builder, file, "request", &text, err) < 0 || request_parse(request, &text, err) < 0))
        return -1;
    if (take_program(&builder, err) < 0 || take_flags(&builder, err) < 0)
        return -1;
    *stdin_is_used = builder.stdin_is_used;
    return 0;
}
