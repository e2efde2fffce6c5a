/* usage: replay DIRECTORY/TARGET/INPUT...  Gives each input to its target, without libFuzzer. */
#include <fcntl.h>
#include <libgen.h>
#include <string.h>

#include "runtime/base/files.h"
#include "test/fuzz/targets.h"

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    for (int i = 1; i < argc; i++) {
        AUTO_BUFFER struct buffer input = {0};
        struct error err;
        fprintf(stderr, "%s\n", argv[i]);
        CHECK(read_file(AT_FDCWD, argv[i], 1 << 20, &input, &err) == 0);
        AUTO_FREE char *exact = memcpy(xcalloc(input.length, 1), buffer_text(&input), input.length);
        find_target(basename(dirname(argv[i])))(exact, input.length);
    }
    return 0;
}
