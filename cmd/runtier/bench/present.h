/* Results for people: the terminal's table, the page, and its plots. Every text in them is taken to be a stranger's. */
#pragma once

#include "cmd/runtier/bench/results.h"

extern const char *const topic_titles[TOPIC_COUNT];

/* Three significant digits, and more only before the point. It lives until the end of the enclosing block. */
#define FIGURE(value) figure_text((char[32]){0}, (value))
const char *figure_text(char out[32], double value);
/* Such as "1.20-1.45", or "none". */
const char *interval_text(struct arena *arena, const struct estimate *estimate);

void table_print(FILE *out, const struct results *results);
void page_write(struct buffer *out, const struct results *results);
/* A stand-alone SVG of what a small Python job takes. Writes nothing if that was not measured. */
void headline_write(struct buffer *out, const struct results *results);

/* Safe inside an element or a quoted attribute, of HTML or XML. */
void markup_add_text(struct buffer *out, const char *text);

struct mark {
    const char *heading; /* starts a new block; NULL to go on with the last */
    const char *label, *note;
    struct estimate estimate;
    size_t colour;
};

/* Dots with their intervals, a line each, on one logarithmic axis. */
struct plot {
    struct arena arena;
    const char *title, *unit;
    double reference; /* gets a stronger line; 0 for none */
    struct mark *marks;
    size_t count;
};

void plot_write(struct buffer *out, const struct plot *plot);

/* Prints what really changed, as text or JSON, and returns how many figures got worse. */
size_t comparison_print(FILE *out, const struct results *before, const struct results *after, bool as_json);
