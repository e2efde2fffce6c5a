#include "test/fuzz/targets.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/text.h"

fuzz_target *find_target(const char *name)
{
#define TARGET_ENTRY(name) {#name, fuzz_##name},
    static const struct {
        const char *name;
        fuzz_target *target;
    } targets[] = {FUZZ_TARGETS(TARGET_ENTRY)};
    for (size_t i = 0; name && i < COUNT_OF(targets); i++)
        if (strcmp(name, targets[i].name) == 0)
            return targets[i].target;
    fprintf(stderr, "there is no target \"%s\"; test/fuzz/targets.h lists them\n", name ? name : "");
    exit(2);
}

void check_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

void check_refusal(const struct error *err)
{
    CHECK(err->code != ERROR_NONE && err->message[0]);
    CHECK(utf8_is_valid(err->message, strlen(err->message)) && !strpbrk(err->message, "\n\r\033"));
}

struct buffer buffer_of(const char *bytes, size_t length)
{
    struct buffer buffer = {0};
    buffer_append(&buffer, bytes, length);
    return buffer;
}

struct bytes take_until(struct bytes *rest, char separator)
{
    const char *end = memchr(rest->data, separator, rest->length);
    struct bytes taken = {rest->data, end ? (size_t)(end - rest->data) : rest->length};
    rest->data += taken.length + (end != NULL);
    rest->length -= taken.length + (end != NULL);
    return taken;
}
