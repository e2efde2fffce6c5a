/* Draws the report's plots as SVG. */
#include <string.h>
#include <sys/param.h>

#include "cmd/runtier/bench/present.h"
#include "runtime/base/text.h"

enum { WIDTH = 880, LEFT = 170, RIGHT = 604, NOTES = 636, TOP = 54, LINE = 20, HEADING = 28, BOTTOM = 30 };
enum { LABEL_CHARACTERS = 20, HEADING_CHARACTERS = 90, NOTE_CHARACTERS = 40 };

/* Grey, then Okabe and Ito's colours, which people with any colour vision can tell apart. */
static const char *const colours[] = {"#666666", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9"};

void markup_add_text(struct buffer *out, const char *text)
{
    for (size_t left = strlen(text), taken; left; text += taken, left -= taken) {
        int32_t character;
        taken = utf8_next(text, left, &character);
        if (character < ' ' || character == 0xfffe || character == 0xffff)
            buffer_add(out, "&#xfffd;");
        else if (character < 0x80 && strchr("<>&\"'", character))
            buffer_format(out, "&#%d;", character);
        else
            buffer_append(out, text, taken);
    }
}

static void add_label(struct buffer *out, int x, int y, const char *attributes, const char *text, size_t most)
{
    size_t length = strlen(text), kept = 0;
    int32_t character;
    for (size_t count = 0; count < most && kept < length; count++)
        kept += utf8_next(text + kept, length - kept, &character);
    AUTO_FREE char *shown = xformat("%.*s%s", (int)kept, text, kept < length ? "\u2026" : "");
    buffer_format(out, "<text x=\"%d\" y=\"%d\"%s>", x, y, attributes);
    markup_add_text(out, shown);
    buffer_add(out, "</text>\n");
}

/* Computes the base-2 logarithm one bit at a time. Loading libm for this would slow the start of every job. */
static double logarithm(double value)
{
    double result = 0, bit = 1;
    while (value < 1 || value >= 2) {
        result += value < 1 ? -1 : 1;
        value *= value < 1 ? 2 : 0.5;
    }
    for (int i = 0; i < 20; i++) {
        bit /= 2;
        value *= value;
        if (value >= 2) {
            value /= 2;
            result += bit;
        }
    }
    return result;
}

struct axis {
    double min, most;
};

static double x_position(struct axis axis, double value)
{
    return LEFT + (RIGHT - LEFT) * logarithm(value / axis.min) / logarithm(axis.most / axis.min);
}

static struct axis fit_axis(const struct plot *plot)
{
    double first = plot->reference > 0 ? plot->reference : plot->marks[0].estimate.median;
    struct axis axis = {first, first};
    for (size_t i = 0; i < plot->count; i++)
        axis = (struct axis){MIN(axis.min, plot->marks[i].estimate.low), MAX(axis.most, plot->marks[i].estimate.high)};
    return (struct axis){axis.min / 1.6, axis.most * 1.6};
}

static void add_grid(struct buffer *out, const struct plot *plot, struct axis axis, int bottom)
{
    static const double steps[] = {1, 2, 5};
    double decade = 1e-12;
    for (int power = 0; power < 25; power++) {
        for (size_t i = 0; i < (axis.most / axis.min > 1000 ? 1 : COUNT_OF(steps)); i++) {
            double tick = decade * steps[i];
            if (tick < axis.min || tick > axis.most)
                continue;
            bool is_reference = tick > plot->reference * 0.99 && tick < plot->reference * 1.01;
            double x = x_position(axis, tick);
            AUTO_FREE char *text = xformat("%g", tick);
            buffer_format(out, "<path d=\"M%.1f %dV%d\" stroke=\"%s\"/>\n", x, TOP, bottom,
                          is_reference ? "#888" : "#e4e4e4");
            add_label(out, (int)x, TOP - 6, " text-anchor=\"middle\" fill=\"#555\"", text, LABEL_CHARACTERS);
            add_label(out, (int)x, bottom + 16, " text-anchor=\"middle\" fill=\"#555\"", text, LABEL_CHARACTERS);
        }
        decade *= 10;
    }
    add_label(out, NOTES, TOP - 6, " fill=\"#555\"", plot->unit, NOTE_CHARACTERS);
}

void plot_write(struct buffer *out, const struct plot *plot)
{
    if (!plot->count)
        return;
    struct axis axis = fit_axis(plot);
    int bottom = TOP + 8, y = TOP;
    for (size_t i = 0; i < plot->count; i++)
        bottom += LINE + (plot->marks[i].heading ? HEADING : 0);
    buffer_format(out,
                  "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" width=\"%d\" height=\"%d\" "
                  "viewBox=\"0 0 %d %d\" font-family=\"system-ui, sans-serif\" font-size=\"12\" fill=\"#1a1a1a\">\n"
                  "<title>",
                  WIDTH, bottom + BOTTOM, WIDTH, bottom + BOTTOM);
    markup_add_text(out, plot->title);
    buffer_add(out, "</title>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n");
    add_label(out, 12, 22, " font-size=\"15\" font-weight=\"600\"", plot->title, HEADING_CHARACTERS);
    add_grid(out, plot, axis, bottom);
    for (const struct mark *mark = plot->marks; mark < plot->marks + plot->count; mark++) {
        const char *colour = colours[mark->colour ? 1 + (mark->colour - 1) % (COUNT_OF(colours) - 1) : 0];
        if (mark->heading)
            add_label(out, 12, y += HEADING,
                      " font-weight=\"600\" stroke=\"#fff\" stroke-width=\"4\" paint-order=\"stroke\"", mark->heading,
                      HEADING_CHARACTERS);
        y += LINE;
        add_label(out, LEFT - 8, y, " text-anchor=\"end\"", mark->label, LABEL_CHARACTERS);
        buffer_format(out, "<path d=\"M%.1f %dH%.1f\" stroke=\"%s\" stroke-width=\"3\" opacity=\".5\"/>",
                      x_position(axis, mark->estimate.low), y - 4, x_position(axis, mark->estimate.high), colour);
        buffer_format(out, "<circle cx=\"%.1f\" cy=\"%d\" r=\"4.5\" fill=\"%s\"/>\n",
                      x_position(axis, mark->estimate.median), y - 4, colour);
        add_label(out, NOTES, y, "", mark->note, NOTE_CHARACTERS);
    }
    buffer_add(out, "</svg>\n");
}
