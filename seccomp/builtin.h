/* The built-in seccomp profiles, `default` and `strict`. */
#pragma once

#include "seccomp/profile.h"

void builtin_profile(struct arena *arena, bool strict, struct seccomp_profile *profile);
