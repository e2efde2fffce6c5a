/* libFuzzer's entry point. FUZZ_TARGET names the target, so that one program serves them all. */
#include <stdlib.h>

#include "test/fuzz/targets.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    static fuzz_target *target;
    if (!target)
        target = find_target(getenv("FUZZ_TARGET"));
    target((const char *)bytes, length);
    return 0;
}
