/*
 * A member of a map is its key and then its value. A value is a byte for its kind, followed by its text or by its
 * members and END. Keys and texts are a 32-bit length and that many bytes.
 */
#include "server/protocol/tree.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/names.h"
#include "runtime/base/text.h"
#include "runtime/policy/request.h"

enum { TAG_KEY = NODE_MAP + 1, TAG_END };

static void pack_text(struct buffer *out, int tag, const char *text, size_t length)
{
    buffer_append(out, &(char){(char)tag}, 1);
    buffer_append(out, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
    buffer_append(out, text, length);
}

static void pack_member(struct buffer *out, const struct member *member)
{
    const struct node *node = member->value;
    if (member->key)
        pack_text(out, TAG_KEY, member->key, strlen(member->key));
    if (node->kind < NODE_LIST) {
        pack_text(out, (int)node->kind, node->text, node->length);
        return;
    }
    buffer_append(out, &(char){(char)node->kind}, 1);
    for (size_t i = 0; i < node->count; i++)
        pack_member(out, &node->members[i]);
    buffer_append(out, &(char){TAG_END}, 1);
}

void tree_pack_members(struct buffer *out, const struct node *map, const char *const *keys, bool listed)
{
    struct names names = names_of(keys);
    for (size_t i = 0; i < map->count; i++)
        if (names_contain(&names, map->members[i].key) == listed)
            pack_member(out, &map->members[i]);
}

int tree_fail_as_damaged(struct error *err)
{
    return fail(err, ERROR_INVALID_REQUEST, "the request was damaged on its way through the server");
}

static int unpack_text(struct node_builder *builder, int tag, const char **at, const char *end, struct error *err)
{
    uint32_t length;
    if ((size_t)(end - *at) < sizeof(length))
        return tree_fail_as_damaged(err);
    memcpy(&length, *at, sizeof(length));
    const char *text = *at + sizeof(length);
    if (length > (size_t)(end - text) || !utf8_is_valid(text, length) || (tag == TAG_KEY) != builder_wants_key(builder))
        return tree_fail_as_damaged(err);
    *at = text + length;
    if (tag == TAG_KEY)
        return builder_key(builder, text, length, err);
    return builder_scalar(builder, (enum node_kind)tag, text, length, err) ? 0 : -1;
}

static int unpack_item(struct node_builder *builder, int tag, const char **at, const char *end, struct error *err)
{
    if (tag == TAG_END)
        return builder_close(builder, err) ? 0 : -1;
    if (tag == NODE_LIST || tag == NODE_MAP)
        return builder_open(builder, (enum node_kind)tag, err) ? 0 : -1;
    return unpack_text(builder, tag, at, end, err);
}

static int unpack_piece(struct node_builder *builder, const struct buffer *piece, struct error *err)
{
    for (const char *at = buffer_text(piece), *end = at + piece->length; at < end;) {
        int tag = (unsigned char)*at++;
        if (tag > TAG_END || (tag == TAG_END && (builder->depth == 1 || builder->key)))
            return tree_fail_as_damaged(err);
        if (unpack_item(builder, tag, &at, end, err) < 0)
            return -1;
    }
    return builder->depth == 1 && !builder->key ? 0 : tree_fail_as_damaged(err);
}

int tree_unpack_map(struct arena *arena, const struct buffer *pieces, size_t count, const struct node **map,
                    struct error *err)
{
    struct node_builder builder = {.arena = arena};
    if (!builder_open(&builder, NODE_MAP, err))
        return -1;
    for (size_t i = 0; i < count; i++)
        if (unpack_piece(&builder, &pieces[i], err) < 0)
            return -1;
    *map = builder_close(&builder, err);
    return *map ? 0 : -1;
}

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const struct member *)left)->key, ((const struct member *)right)->key);
}

static void add_to_digest(struct sha256_ctx *hash, const struct node *node, const struct spool *contents)
{
    AUTO_FREE struct member *members = xcalloc(node->count, sizeof(*members));
    for (size_t i = 0; i < node->count; i++)
        members[i] = node->members[i];
    if (node->kind == NODE_MAP)
        qsort(members, node->count, sizeof(*members), compare_keys);
    digest_add_piece(hash, &node->kind, sizeof(node->kind));
    struct bytes text = {node->text, node->length};
    struct bytes referred = contents ? request_follow_reference(contents, text) : (struct bytes){0};
    digest_add_bytes(hash, bytes_are_present(referred) ? referred : text);
    for (size_t i = 0; i < node->count; i++) {
        if (members[i].key && members[i].value->kind == NODE_NULL)
            continue;
        /* A file's time does not count, since a retry may come from a fresh checkout of the same files. */
        if (contents && members[i].key && strcmp(members[i].key, "mtime") == 0 && node_get(node, "path"))
            continue;
        digest_add_text(hash, members[i].key ? members[i].key : "");
        add_to_digest(hash, members[i].value, contents);
    }
    digest_add_piece(hash, &(uint64_t){UINT64_MAX}, sizeof(uint64_t));
}

struct digest tree_digest(const struct node *node, const struct spool *contents)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    add_to_digest(&hash, node, contents);
    return digest_finish(&hash);
}
