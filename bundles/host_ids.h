/* The host's ids that sandboxes and helpers run as. */
#pragma once

#include <stdint.h>

#include "runtime/base/state.h"

/*
 * Each sandbox gets a block of ids, and the blocks begin SANDBOX_ID_COUNT apart. The range lies above what useradd,
 * subordinate ids, systemd and SSSD hand out, and below 2^31, which some programs mishandle.
 */
enum { HOST_IDS_FIRST = 0x78000000, HOST_ID_BLOCKS = 2046 };

/* Without root, the same ids are mapped from the user's 65536 subordinate ones, so there are fewer and smaller blocks.
 */
enum { ROOTLESS_ID_BLOCKS = 62, ROOTLESS_IDS_PER_BLOCK = 1024 };

uint32_t host_ids_per_block(void);
uint32_t random_host_id_block(void);
/* Claims a block for as long as the descriptor that it returns is open. */
int host_ids_take(const struct state *state, uint32_t *first_id, struct error *err);
/* The user of the block's broker. It lies below all blocks, so that no sandbox has it. */
uint32_t broker_host_id(uint32_t first_host_id);
