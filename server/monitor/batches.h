/*
 * A batch holds no slot itself. For each of its sandboxes the monitor queues a request of its own, which takes its turn
 * like any job, and is recalled when others wait. So a batch uses what is free, and only its share of a busy server.
 */
#pragma once

#include "server/monitor/queue.h"

/* Takes the request. */
void batches_submit(struct queued_request *request);
void batch_take_report(struct queued_request *batch, const struct worker_report *report);
/* Tells the batch of a slot that has started, or with an error of one that is about to be freed. */
void batch_answer_slot(struct queued_request *slot, const struct error *refusal);
/* For a batch that is about to be freed. */
void batch_free_slots(const struct queued_request *batch);
/* After a reload. */
void batches_send_policy(void);
int64_t batches_tick(void);
