/* Finding Kata on this host, and saying what it lacks. */
#pragma once

#include "backends/local/runtime.h"

int kata_find_shim(struct arena *arena, const struct runtime_class *class, const char **program, struct error *err);
/* Returns whether the program is Kata's Go shim rather than runtime-rs. It runs the program to find out. */
bool kata_is_go_shim(const char *program);
void kata_diagnose(struct arena *arena, const struct runtime_class *class, struct names *lacks);
