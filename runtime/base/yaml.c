#include "runtime/base/yaml.h"

#include <string.h>
#include <yaml.h>

#include "runtime/base/encoding.h"
#include "runtime/base/names.h"
#include "runtime/base/pasted_text.h"
#include "runtime/base/text.h"

enum { ANCHORS_MAX = 1000, MERGED_KEYS_MAX = 1000 };

static const char DIGITS[] = "0123456789";

struct anchor {
    const char *name;
    const struct node *node;
};

struct parse {
    struct node_builder builder;
    struct anchor *anchors;
    size_t anchor_count, documents;
};

/* Accepts only what JSON calls a number, so that a tree can always be written as JSON. */
static bool is_number(const char *text)
{
    text += *text == '-';
    size_t whole = strspn(text, DIGITS);
    if (whole == 0 || (whole > 1 && *text == '0'))
        return false;
    text += whole;
    return !*text || (*text == '.' && text[1] && !text[1 + strspn(text + 1, DIGITS)]);
}

static enum node_kind guess_kind(const char *text)
{
    if (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0)
        return NODE_NULL;
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return NODE_BOOL;
    return is_number(text) ? NODE_NUMBER : NODE_STRING;
}

static int record_anchor(struct parse *parse, const struct node *node, const yaml_char_t *name, struct error *err)
{
    if (!node || !name)
        return node ? 0 : -1;
    if (parse->anchor_count == ANCHORS_MAX)
        return fail(err, ERROR_TOO_LARGE, "it has more than the maximum of %d anchors", ANCHORS_MAX);
    *ARENA_PUSH(parse->builder.arena, parse->anchors, parse->anchor_count) =
        (struct anchor){arena_string(parse->builder.arena, (const char *)name), node};
    return 0;
}

/* One between two words is meant as text. At an edge or after punctuation, it was meant to separate two values. */
static bool has_misplaced_space(const char *text)
{
    for (const char *at = text; *at; at++) {
        size_t length = non_breaking_space_at(at);
        if (length && (at == text || !at[length] || at[length] == '#' || at[-1] == ':' || at[-1] == '-'))
            return true;
    }
    return false;
}

static int on_scalar(struct parse *parse, const yaml_event_t *event, struct error *err)
{
    const char *text = (const char *)event->data.scalar.value;
    const char *tag = (const char *)event->data.scalar.tag;
    if (tag && strcmp(tag, YAML_STR_TAG) != 0)
        return fail(err, ERROR_INVALID_REQUEST, "the tag %.100s is not supported; remove it, or quote the value", tag);
    bool unquoted = !tag && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (unquoted && has_misplaced_space(text))
        return fail(err, ERROR_INVALID_REQUEST, NON_BREAKING_SPACE_FAULT);
    if (builder_wants_key(&parse->builder))
        return builder_key(&parse->builder, text, event->data.scalar.length, err);

    struct node *node = builder_scalar(&parse->builder, unquoted ? guess_kind(text) : NODE_STRING, text,
                                       event->data.scalar.length, err);
    if (node)
        node->unquoted = unquoted;
    return record_anchor(parse, node, event->data.scalar.anchor, err);
}

static int on_alias(struct parse *parse, const char *name, struct error *err)
{
    for (size_t i = parse->anchor_count; i-- > 0;) {
        if (strcmp(parse->anchors[i].name, name) != 0)
            continue;
        for (size_t level = 0; level < parse->builder.depth; level++)
            if (parse->builder.open[level] == parse->anchors[i].node)
                return fail(err, ERROR_INVALID_REQUEST, "the alias *%.100s is inside what it refers to", name);
        return builder_attach(&parse->builder, parse->anchors[i].node, err);
    }
    return fail(err, ERROR_INVALID_REQUEST, "there is no anchor &%.100s; quote text that begins with *", name);
}

static int merge_from(struct arena *arena, struct node *map, const struct node *source, struct error *err)
{
    if (source->kind != NODE_MAP)
        return fail(err, ERROR_INVALID_REQUEST,
                    "<< takes mappings; to add a list's entries to another list, write \"- *ANCHOR\"");
    if (map->count + source->count > MERGED_KEYS_MAX)
        return fail(err, ERROR_TOO_LARGE, "<< merges more than the maximum of %d keys", MERGED_KEYS_MAX);
    for (size_t i = 0; i < source->count; i++)
        if (!node_get(map, source->members[i].key))
            *ARENA_PUSH(arena, map->members, map->count) = source->members[i];
    return 0;
}

static int on_end(struct parse *parse, struct error *err)
{
    struct node *node = builder_close(&parse->builder, err);
    const struct node *sources = node_get(node, "<<");
    if (!sources)
        return node ? 0 : -1;

    size_t kept = 0;
    for (size_t i = 0; i < node->count; i++)
        if (strcmp(node->members[i].key, "<<") != 0)
            node->members[kept++] = node->members[i];
    node->count = kept;
    if (sources->kind != NODE_LIST)
        return merge_from(parse->builder.arena, node, sources, err);
    for (size_t i = 0; i < sources->count; i++)
        if (merge_from(parse->builder.arena, node, sources->members[i].value, err) < 0)
            return -1;
    return 0;
}

static int on_event(struct parse *parse, const yaml_event_t *event, struct error *err)
{
    struct node_builder *builder = &parse->builder;
    builder->line = (unsigned)event->start_mark.line + 1;
    if (event->type == YAML_DOCUMENT_START_EVENT)
        parse->documents++;
    bool blank = event->type == YAML_SCALAR_EVENT && event->data.scalar.length == 0;
    if (parse->documents > 1 && event->type >= YAML_ALIAS_EVENT)
        return blank ? 0 : fail(err, ERROR_INVALID_REQUEST, "there is a second document; remove the \"---\" before it");

    switch (event->type) {
    case YAML_SCALAR_EVENT:
        return on_scalar(parse, event, err);
    case YAML_ALIAS_EVENT:
        return on_alias(parse, (const char *)event->data.alias.anchor, err);
    case YAML_SEQUENCE_START_EVENT:
        return record_anchor(parse, builder_open(builder, NODE_LIST, err), event->data.sequence_start.anchor, err);
    case YAML_MAPPING_START_EVENT:
        return record_anchor(parse, builder_open(builder, NODE_MAP, err), event->data.mapping_start.anchor, err);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        return on_end(parse, err);
    default:
        return 0;
    }
}

/* libyaml may notice such a mistake only on the next line, and a fence of tildes not before the first key. */
static const char *find_pasting_fault(const yaml_parser_t *parser, const char *text, unsigned *line)
{
    const unsigned suspects[] = {*line, *line - 1, parser->context ? (unsigned)parser->context_mark.line + 1 : 1};
    for (size_t i = 0; i < COUNT_OF(suspects); i++) {
        const char *fault = suspects[i] ? pasting_fault_on_line(text, suspects[i]) : NULL;
        if (fault) {
            *line = suspects[i];
            return fault;
        }
    }
    return NULL;
}

static bool is_at_trailing_comma(const yaml_parser_t *parser, const char *line)
{
    size_t length = strcspn(line, "\r\n"), at = 0;
    int32_t character;
    for (size_t column = 0; column < parser->problem_mark.column && at < length; column++)
        at += utf8_next(line + at, length - at, &character);
    return line[at] == ',' && strchr("#\r\n", line[at + 1 + strspn(line + at + 1, " \t")]);
}

static int fail_syntax(const yaml_parser_t *parser, const char *text, unsigned *line, struct error *err)
{
    bool unreadable = parser->error == YAML_READER_ERROR;
    *line = unreadable ? text_line_at(text, parser->problem_offset) : (unsigned)parser->problem_mark.line + 1;
    const char *start = text_line_start(text, *line);
    if (start[strspn(start, " ")] == '\t')
        return fail(err, ERROR_INVALID_REQUEST, "not valid YAML: the line is indented with a tab; use spaces");
    if (!unreadable && is_at_trailing_comma(parser, start))
        return fail(err, ERROR_INVALID_REQUEST, "not valid YAML: " TRAILING_COMMA_FAULT);
    const char *pasted = find_pasting_fault(parser, text, line);
    if (pasted)
        return fail(err, ERROR_INVALID_REQUEST, "not valid YAML: %s", pasted);
    if (parser->context)
        return fail(err, ERROR_INVALID_REQUEST, "not valid YAML: %s (%s that starts on line %zu)", parser->problem,
                    parser->context, parser->context_mark.line + 1);
    return fail(err, ERROR_INVALID_REQUEST, "not valid YAML: %s", parser->problem ? parser->problem : "no memory");
}

int yaml_parse(struct arena *arena, struct buffer *text, const struct node **root, unsigned *line, struct error *err)
{
    *line = 0;
    if (text_decode(text, err) < 0)
        return -1;
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return fail_errno(err, "cannot start the YAML parser");
    yaml_parser_set_input_string(&parser, (const unsigned char *)buffer_text(text), text->length);

    struct parse parse = {.builder.arena = arena};
    int outcome = 0;
    for (bool done = false; outcome == 0 && !done;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            outcome = fail_syntax(&parser, buffer_text(text), line, err);
            break;
        }
        done = event.type == YAML_STREAM_END_EVENT;
        outcome = on_event(&parse, &event, err);
        *line = parse.builder.line;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    *root = parse.builder.root;
    return outcome;
}

static void emit_scalar(yaml_emitter_t *emitter, const char *text, size_t length, bool quoted)
{
    yaml_event_t event;
    if (yaml_scalar_event_initialize(&event, NULL, NULL, (yaml_char_t *)text, (int)length, !quoted, 1,
                                     quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE : YAML_ANY_SCALAR_STYLE))
        yaml_emitter_emit(emitter, &event);
}

static void emit_node(yaml_emitter_t *emitter, const struct node *node)
{
    if (node->kind < NODE_LIST) {
        emit_scalar(emitter, node->text, node->length, guess_kind(node->text) != node->kind);
        return;
    }
    yaml_event_t event;
    bool one_line = node->height == 1;
    if (node->kind == NODE_MAP)
        yaml_mapping_start_event_initialize(&event, NULL, NULL, 1,
                                            one_line ? YAML_FLOW_MAPPING_STYLE : YAML_BLOCK_MAPPING_STYLE);
    else
        yaml_sequence_start_event_initialize(&event, NULL, NULL, 1,
                                             one_line ? YAML_FLOW_SEQUENCE_STYLE : YAML_BLOCK_SEQUENCE_STYLE);
    yaml_emitter_emit(emitter, &event);
    for (size_t i = 0; i < node->count; i++) {
        if (node->members[i].key)
            emit_scalar(emitter, node->members[i].key, strlen(node->members[i].key), false);
        emit_node(emitter, node->members[i].value);
    }
    (node->kind == NODE_MAP ? yaml_mapping_end_event_initialize : yaml_sequence_end_event_initialize)(&event);
    yaml_emitter_emit(emitter, &event);
}

void yaml_print(FILE *out, const struct node *root)
{
    yaml_emitter_t emitter;
    yaml_event_t event;
    yaml_emitter_initialize(&emitter);
    yaml_emitter_set_output_file(&emitter, out);
    yaml_emitter_set_width(&emitter, 120);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING);
    yaml_emitter_emit(&emitter, &event);
    yaml_document_start_event_initialize(&event, NULL, NULL, NULL, 1);
    yaml_emitter_emit(&emitter, &event);
    emit_node(&emitter, root);
    yaml_document_end_event_initialize(&event, 1);
    yaml_emitter_emit(&emitter, &event);
    yaml_emitter_flush(&emitter);
    yaml_emitter_delete(&emitter);
}
