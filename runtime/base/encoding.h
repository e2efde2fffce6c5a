/* Reading text as editors save it. It has a file of its own so that the static programs do not link iconv. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/* Turns a file with a byte order mark, in UTF-8 or UTF-16, into plain UTF-8, or says where it is malformed. */
int text_decode(struct buffer *text, struct error *err);
/* iconv loads UTF-16 from a module of the C library, so a process calls this before it loses the host's files. */
void encodings_load(void);
