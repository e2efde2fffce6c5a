#include "cmd/broker/decoder.h"

#define ZLIB_CONST
#include <brotli/decode.h>
#include <stdlib.h>
#include <strings.h>
#include <zlib.h>
#include <zstd.h>

#include "runtime/base/memory.h"

enum { PIECE_BYTES = 16 << 10, GZIP_OR_ZLIB_HEADER = 32, GZIP_FIRST_BYTE = 0x1f };

struct decoder {
    enum coding coding;
    decoded_sink sink;
    void *context;
    bool has_begun, at_end;
    z_stream zlib;
    BrotliDecoderState *brotli;
    ZSTD_DCtx *zstd;
};

enum coding coding_named(const char *name)
{
    static const struct {
        const char *name;
        enum coding coding;
    } known[] = {{"identity", CODING_IDENTITY}, {"gzip", CODING_GZIP}, {"x-gzip", CODING_GZIP},
                 {"deflate", CODING_DEFLATE},   {"br", CODING_BROTLI}, {"zstd", CODING_ZSTD}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcasecmp(name, known[i].name) == 0)
            return known[i].coding;
    return CODING_UNKNOWN;
}

struct decoder *decoder_new(enum coding coding, decoded_sink sink, void *context)
{
    struct decoder *decoder = xcalloc(1, sizeof(*decoder));
    bool started;
    *decoder = (struct decoder){.coding = coding, .sink = sink, .context = context};
    if (coding == CODING_BROTLI)
        started = (decoder->brotli = BrotliDecoderCreateInstance(NULL, NULL, NULL)) != NULL;
    else if (coding == CODING_ZSTD)
        started = (decoder->zstd = ZSTD_createDCtx()) != NULL;
    else
        started = inflateInit2(&decoder->zlib, MAX_WBITS + GZIP_OR_ZLIB_HEADER) == Z_OK;
    if (started)
        return decoder;
    free(decoder);
    return NULL;
}

static bool step_zlib(struct decoder *decoder, ZSTD_inBuffer *in, ZSTD_outBuffer *out)
{
    z_stream *zlib = &decoder->zlib;
    const Bytef *next = (const Bytef *)in->src + in->pos;
    /*
     * Some servers send `deflate` without zlib's header. That header would name the method in the low half of its first
     * byte.
     */
    if (!decoder->has_begun && decoder->coding == CODING_DEFLATE && (*next & 0x0f) != Z_DEFLATED)
        inflateReset2(zlib, -MAX_WBITS);
    /* A gzip stream may have several members. Clients ignore whatever else follows the end. */
    if (decoder->at_end && (in->pos == in->size || decoder->coding != CODING_GZIP || *next != GZIP_FIRST_BYTE)) {
        in->pos = in->size;
        return true;
    }
    if (decoder->at_end)
        inflateReset(zlib);
    zlib->next_in = next;
    zlib->avail_in = (uInt)(in->size - in->pos);
    zlib->next_out = out->dst;
    zlib->avail_out = (uInt)out->size;
    int outcome = inflate(zlib, Z_SYNC_FLUSH);
    in->pos = in->size - zlib->avail_in;
    out->pos = out->size - zlib->avail_out;
    decoder->at_end = outcome == Z_STREAM_END;
    return outcome == Z_OK || outcome == Z_STREAM_END || outcome == Z_BUF_ERROR;
}

static bool step_brotli(struct decoder *decoder, ZSTD_inBuffer *in, ZSTD_outBuffer *out)
{
    const uint8_t *next_in = (const uint8_t *)in->src + in->pos;
    uint8_t *next_out = out->dst;
    size_t in_left = in->size - in->pos, out_left = out->size;
    BrotliDecoderResult outcome =
        BrotliDecoderDecompressStream(decoder->brotli, &in_left, &next_in, &out_left, &next_out, NULL);
    in->pos = in->size - in_left;
    out->pos = out->size - out_left;
    decoder->at_end = outcome == BROTLI_DECODER_RESULT_SUCCESS;
    return outcome != BROTLI_DECODER_RESULT_ERROR && !(decoder->at_end && in_left);
}

static bool step_zstd(struct decoder *decoder, ZSTD_inBuffer *in, ZSTD_outBuffer *out)
{
    if (decoder->at_end && in->pos == in->size)
        return true;
    size_t outcome = ZSTD_decompressStream(decoder->zstd, out, in);
    decoder->at_end = outcome == 0;
    return !ZSTD_isError(outcome);
}

bool decoder_take(void *context, const char *bytes, size_t length)
{
    static bool (*const steps[])(struct decoder *, ZSTD_inBuffer *, ZSTD_outBuffer *) = {[CODING_GZIP] = step_zlib,
                                                                                         [CODING_DEFLATE] = step_zlib,
                                                                                         [CODING_BROTLI] = step_brotli,
                                                                                         [CODING_ZSTD] = step_zstd};
    struct decoder *decoder = context;
    char piece[PIECE_BYTES];
    /* zstd's two structures are plain cursors, so they are used for the other libraries too. */
    ZSTD_inBuffer in = {bytes, length, 0};
    for (bool filled = false; in.pos < in.size || filled;) {
        ZSTD_outBuffer out = {piece, sizeof(piece), 0};
        bool is_sound = steps[decoder->coding](decoder, &in, &out);
        decoder->has_begun = true;
        if (!is_sound || (out.pos && !decoder->sink(decoder->context, piece, out.pos)))
            return false;
        filled = out.pos == out.size;
    }
    return true;
}

bool decoder_is_complete(const struct decoder *decoder)
{
    return !decoder->has_begun || decoder->at_end;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder->brotli)
        BrotliDecoderDestroyInstance(decoder->brotli);
    else if (decoder->zstd)
        ZSTD_freeDCtx(decoder->zstd);
    else
        inflateEnd(&decoder->zlib);
    free(decoder);
}
