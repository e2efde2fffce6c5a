/*
 * The records that make up an event's payload. A record is its length and then its fields. A number takes 8 bytes. A
 * text is its length plus one, or 0 for NULL, and then its bytes. A list is a count and then its items.
 */
#pragma once

#include "runtime/base/names.h"
#include "runtime/base/spool.h"
#include "runtime/policy/limits.h"

/* Returns the place to give to record_end. */
size_t record_begin(struct buffer *out);
void record_add_number(struct buffer *out, uint64_t number);
void record_add_text(struct buffer *out, const char *text);
void record_add_names(struct buffer *out, const struct names *names);
void record_add_limits(struct buffer *out, const struct limits *limits);
void record_end(struct buffer *out, size_t start);

/* Once `is_malformed` is set, every field reads as 0 or empty, so it need only be checked at the end. */
struct record_reader {
    struct arena *arena; /* holds the texts */
    struct bytes fields;
    bool is_malformed;
};

/* Takes the next record off `*rest`, and copies it into the arena. */
struct record_reader record_open(struct arena *arena, struct bytes *rest);
uint64_t record_number(struct record_reader *reader);
/* A number that may be at most `max`. */
uint64_t record_number_up_to(struct record_reader *reader, uint64_t max);
/* The length of a list, which cannot be more than the fields that are left. */
size_t record_count(struct record_reader *reader);
const char *record_optional_text(struct record_reader *reader);
/* Never NULL. */
const char *record_text(struct record_reader *reader);
/* Copies a text that must fit into `size` bytes. */
void record_copy_text(struct record_reader *reader, char *out, size_t size);
struct names record_names(struct record_reader *reader);
struct limits record_limits(struct record_reader *reader);
/* Whether every field was sound, and none is left. */
bool record_was_sound(const struct record_reader *reader);
