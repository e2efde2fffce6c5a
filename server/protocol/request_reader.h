/*
 * Reading a JSON request as it arrives, in bounded memory. The JSON parser needs each string whole, so the strings that
 * may be large (code, stdin and files' contents) are cut out on the way, decoded piece by piece and put into a spool.
 * What is left for the parser has a reference (runtime/policy/request.h) in place of each. A batch's jobs are cut out
 * too, one by one, and the parser gets an empty list.
 */
#pragma once

#include <nettle/base64.h>

#include "server/protocol/job_list.h"

enum content_coding { CODING_NONE, CODING_TEXT, CODING_BASE64 };

/* A zeroed one is ready, for a request that is no batch. It only appends to the tail of `contents`, which its user may
 * flush to a file. */
struct request_reader {
    struct spool contents;
    struct buffer rest;      /* the request without its contents */
    struct buffer undecoded; /* the first two bytes, which may be a mark of UTF-16, and what awaits decoding */
    size_t depth, values;
    size_t string_start, string_end; /* of the last string in `rest` */
    bool in_files, in_string;
    int escape_left;            /* characters; -1 straight after the backslash */
    enum content_coding coding; /* of the string that is being read, or of the one that may come next */

    struct buffer piece; /* of contents, as the request spells it, after a quotation mark */
    uint64_t contents_start;
    struct base64_decode_ctx base64;
    bool is_bad_base64;
    bool is_malformed; /* `rest` ends with the fault, for the parser to describe */

    bool is_batch;
    enum { MEMBER_OTHER, MEMBER_SETUP, MEMBER_JOBS } member; /* of the batch, that is being read */
    enum { OUTSIDE_JOBS, BEFORE_FIRST_JOB, BEFORE_JOB, IN_JOB, AFTER_JOB } place;
    size_t job_start, values_before_job;
    struct job_list jobs;
    bool has_closed; /* its outermost object has ended */
    /* Of the line breaks among the jobs, `rest` keeps the first, which ends its line `last_uncut_line`. */
    unsigned last_uncut_line, lines_cut;
};

int request_reader_add(struct request_reader *reader, const char *bytes, size_t length, struct error *err);
int request_reader_finish(struct request_reader *reader, struct arena *arena, const struct node **tree,
                          struct error *err);
void request_reader_free(struct request_reader *reader);
