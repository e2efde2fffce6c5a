/* Puts a file of the source tree into the program as a string. The object's build rule must depend on that file. */
#pragma once

#define EMBED(name, path) \
    __asm__(".pushsection .rodata\n.globl " #name "\n.hidden " #name "\n" #name ":\n.incbin \"" path \
            "\"\n.byte 0\n.popsection"); \
    extern const char name[] /* NOLINT(bugprone-macro-parentheses) */
