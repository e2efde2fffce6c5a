#include "cmd/init/init.h"

#include <stdio.h>
#include <unistd.h>

#include "runtime/base/error.h"

struct init init = {.to_host = -1};

void init_fail(const char *format, ...)
{
    struct error err;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&err, ERROR_SANDBOX_FAILED, format, arguments);
    va_end(arguments);
    if (init.to_host < 0)
        dprintf(STDERR_FILENO, "runtier: %s\n", err.message);
    link_send_text(&init.link, FRAME_FAILED, CONTROL_CHANNEL, err.message);
    while (init.to_host >= 0 && link_flush(&init.link, init.to_host) == 0 && init.link.out.length)
        poll(&(struct pollfd){init.to_host, POLLOUT, 0}, 1, -1);
    _exit(EXIT_CANNOT_RUN);
}

char *init_take_text(struct arena *arena, const struct frame *frame)
{
    char *text = frame_text(arena, frame);
    if (!text)
        init_fail("the init got text with a NUL in it");
    return text;
}
