/* Finding Kata on this host, and saying what it lacks. */
#pragma once

#include "runtime/sandbox/backend.h"

int kata_find_shim(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err);
void kata_diagnose(struct arena *arena, const struct runtime_class *class, struct names *lacks);
