/* Results that a front still holds files for, since their clients have not read them. They hold no slot or session. */
#pragma once

#include "server/monitor/admission.h"

/* Counts it against the caller's share until `receipt`, which this takes, hangs up. */
void unread_add(struct admission_share *share, int receipt, uint64_t bytes);
bool unread_any(void);
