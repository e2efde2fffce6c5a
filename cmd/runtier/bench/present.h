/*
 * Presents the results: the terminal's table, the HTML page and its plots. Results may come from someone else's file,
 * so all text in them is escaped.
 */
#pragma once

#include "cmd/runtier/bench/results.h"

extern const char *const topic_titles[TOPIC_COUNT];

/* Formats three significant digits, or more if they are before the point. The text lasts to the end of the block. */
#define FIGURE(value) figure_text((char[32]){0}, (value))
const char *figure_text(char out[32], double value);
/* Returns text such as "1.20-1.45", or "none". */
const char *interval_text(struct arena *arena, const struct estimate *estimate);

void table_print(FILE *out, const struct results *results);
void page_write(struct buffer *out, const struct results *results);
/* Writes a stand-alone SVG of the time that a small Python job takes, or nothing if that was not measured. */
void headline_write(struct buffer *out, const struct results *results);
/* The same for the rate of batches. */
void batch_plot_write(struct buffer *out, const struct results *results);

/* Appends text, escaped so that it is safe inside an element or a quoted attribute of HTML or XML. */
void markup_add_text(struct buffer *out, const char *text);

struct mark {
    const char *heading; /* starts a new block; NULL continues the previous one */
    const char *label, *note;
    struct estimate estimate;
    size_t colour;
};

/* A plot of medians and their intervals, one to a line, on a logarithmic axis. */
struct plot {
    struct arena arena;
    const char *title, *unit;
    double reference; /* a value whose grid line is darker; 0 for none */
    struct mark *marks;
    size_t count;
};

void plot_write(struct buffer *out, const struct plot *plot);

/* Prints the significant changes, as text or JSON, and returns how many figures got worse. */
size_t comparison_print(FILE *out, const struct results *before, const struct results *after, bool as_json);
