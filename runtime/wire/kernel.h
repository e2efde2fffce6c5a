/* Telling whether two processes run on the same kernel. */
#pragma once

#include <stdbool.h>

struct kernel_identity {
    char boot_id[40]; /* empty if the kernel has none */
    char release[68];
    char version[68];
};

void kernel_identify(struct kernel_identity *kernel);
bool kernel_is_gvisor(const struct kernel_identity *kernel);
bool kernel_is_same(const struct kernel_identity *a, const struct kernel_identity *b);
