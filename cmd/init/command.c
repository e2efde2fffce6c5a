#include "cmd/init/command.h"

#include <string.h>

void command_take_frame(struct command *command, const struct frame *frame)
{
    struct arena *arena = &command->arena;
    if (frame->kind == FRAME_ARG || frame->kind == FRAME_ENV) {
        names_add(arena, frame->kind == FRAME_ARG ? &command->argv : &command->env, init_take_text(arena, frame));
    } else if (frame->kind == FRAME_CWD) {
        command->directory = init_take_text(arena, frame);
    } else if (frame->kind == FRAME_WORKDIR) {
        command->workdir = init_take_text(arena, frame);
    } else if (frame->kind == FRAME_FILTER) {
        command->filter = arena_copy(arena, frame->body, frame->length);
        command->filter_bytes = frame->length;
    } else if (frame->kind == FRAME_START) {
        command->start = FRAME_HEAD(frame, struct wire_start);
        if (command->argv.count == 0 || command->filter_bytes == 0)
            init_fail("the job has no command or no seccomp filter");
    }
}

static const char **find_variable(const struct command *command, const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < command->env.count; i++)
        if (strncmp(command->env.items[i], name, length) == 0 && command->env.items[i][length] == '=')
            return &command->env.items[i];
    return NULL;
}

const char *command_variable(const struct command *command, const char *name)
{
    const char **variable = find_variable(command, name);
    return variable ? *variable + strlen(name) + 1 : NULL;
}

void command_prepend_to_variable(struct command *command, const char *name, const char *value, char separator)
{
    const char **variable = find_variable(command, name);
    if (variable)
        *variable = arena_format(&command->arena, "%s=%s%c%s", name, value, separator, *variable + strlen(name) + 1);
    else
        names_add(&command->arena, &command->env, arena_format(&command->arena, "%s=%s", name, value));
}
