/* The number by which the log and the metrics class a reply. The HTTP front gives the same number as its status. */
#pragma once

#include "runtime/result/result.h"

/* `failure` is why the request was not carried out, or ERROR_NONE if it was. */
unsigned status_label(enum error_code failure);
/* ERROR_NONE for a job that got a verdict, whatever that was. */
enum error_code result_failure(const struct result *result);
