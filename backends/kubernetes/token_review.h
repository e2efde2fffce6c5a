/* Asking a cluster, by way of runtier-kube, which service account a token belongs to. */
#pragma once

#include "runtime/policy/policy.h"

/* For a child. It sends one answer on the socket, or closes that, within a quarter of a minute. */
_Noreturn void token_review_main(const struct policy *policy, const char *token, int socket);
/* Sets `account` to NAMESPACE/NAME, or empties it if the token is no service account's. A failure leaves it as it is.
 */
int token_review_read(int socket, char account[SERVICE_ACCOUNT_MAX + 1], struct error *err);
