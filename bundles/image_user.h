/*
 * Chooses a sandbox's account from its role's `user`, its request and its image, and with that its home and where its
 * jobs start. All of it comes from the stored image, never from what a job has written.
 */
#pragma once

#include "bundles/images/image_record.h"
#include "runtime/policy/plan.h"
#include "runtime/wire/accounts.h"

struct image_user {
    struct account account;
    /* The image's accounts are as it was built, and jobs have a user namespace of their own; see SANDBOX_ACCOUNT_FLAG.
     */
    bool is_nested;
    bool is_images_own;         /* the account is the image's USER */
    const char *home_mount;     /* where a writable directory is mounted as its home; NULL if none is */
    const char *workdir;        /* NULL for the workspace */
    const char *passwd, *group; /* the tables that the account was found in */
};

/* The same for every image and every request. */
extern const struct image_user agent_user;

/* `root` is the stored image's directory, or -1 for the image `host`. */
int image_user_choose(struct image_user *user, struct arena *arena, const struct sandbox_plan *plan,
                      const struct image_record *record, int root, struct error *err);
/* Refuses a session's job that asks for an account which its sandbox cannot give. */
int image_user_check_job(const struct image_user *user, const struct plan *plan, struct error *err);
/*
 * Returns a shallow copy of the plan with the account's name, and with the variables and the directory that the image
 * and the account give. The copy borrows from all the arguments, and must not be freed.
 */
struct plan image_user_apply(struct arena *arena, const struct image_user *user, const struct image_record *record,
                             const struct plan *plan);
