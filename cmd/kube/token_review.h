/* A TokenReview. */
#pragma once

#include "cmd/kube/api.h"

/* Sets `user` to the name of the token's user, or empties it unless the token is good for that audience. */
int token_review(struct api *api, const char *token, const char *audience, char *user, size_t size, struct error *err);
