/* Allocation that cannot fail, scope-bound cleanup, and arenas for data that is freed all at once. */
#pragma once

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
/* The structure that has `*pointer` as that member. */
#define OWNER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define AUTO_FREE CLEANUP(free_pointer)

/* These abort when memory runs out. Every size that comes from input is bounded before it gets here. */
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
char *xformat(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));

void free_pointer(void *pointer_to_pointer);

/* A zeroed arena is empty. The memory that it returns is zeroed, and lasts until arena_free. */
struct arena {
    struct arena_block *blocks;
};

void *arena_alloc(struct arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
/* The copy has a NUL after its `length` bytes. */
char *arena_copy(struct arena *arena, const void *bytes, size_t length) __attribute__((returns_nonnull));
char *arena_string(struct arena *arena, const char *text) __attribute__((returns_nonnull));
char *arena_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2) __attribute__((returns_nonnull));
void arena_free(struct arena *arena);

/* Makes room for one more item in an array that has only ever grown through this function. */
void *arena_grow(struct arena *arena, void *items, size_t count, size_t size) __attribute__((returns_nonnull));

/* Adds a zeroed item to the array `items` of length `count`, and yields a pointer to it. */
#define ARENA_PUSH(arena, items, count) \
    ((items) = arena_grow((arena), (items), (count), sizeof(*(items))), &(items)[(count)++])
