#include "runtime/base/user.h"

#include <unistd.h>

static uid_t remembered;

void user_remember(void)
{
    remembered = getuid();
}

bool user_is_namespaced(void)
{
    return remembered != 0;
}

uid_t user_id(void)
{
    return remembered ? remembered : getuid();
}
