/*
 * A batch's jobs among the contents of its request, so that no process has to hold them all in memory. Each job is
 * its packed members (tree.h), followed by a trailer that leads to the job before it.
 */
#pragma once

#include "runtime/base/node.h"
#include "runtime/base/spool.h"

enum { BATCH_JOBS_MAX = 1000000 };

/* A zeroed one is empty. */
struct job_list {
    uint64_t count;
    uint64_t end;         /* of the last job's trailer */
    uint64_t most_memory; /* that any job asks for by itself; 0 if none does */
};

/* It appends only to the spool's tail. */
void job_list_add(struct job_list *list, struct spool *contents, const struct node *job);
/* Counts a request that is not in the list, the setup, towards `most_memory`. */
void job_list_note_memory(struct job_list *list, const struct node *job);
/* Checks the trailers, and appends the place of each job to `index`. */
int job_list_make_index(const struct job_list *list, const struct spool *contents, struct spool *index,
                        struct error *err);
int job_list_read(const struct spool *contents, const struct spool *index, uint64_t number, struct arena *arena,
                  const struct node **job, struct error *err);
