/* Lets runtier run without root, but only where every limit can still be enforced. */
#pragma once

#include "runtime/base/error.h"

/*
 * Makes this process root of a user namespace that has the user's subordinate ids, and of a mount namespace in which
 * the cgroup that was delegated to the user stands for the whole tree. After that, all else works as it does for root.
 */
int rootless_enter(struct error *err);
