#include "server/monitor/token_reviews.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "backends/kubernetes/token_review.h"
#include "runtime/base/files.h"
#include "server/monitor/children.h"
#include "server/monitor/config.h"
#include "server/monitor/handlers.h"
#include "server/monitor/log.h"

#define ACCEPTED_FOR (60 * SECOND)
#define REJECTED_FOR (10 * SECOND)
/* For this long a token that was good is reviewed even while strangers keep the server busy with theirs. */
#define REMEMBERED_FOR (3600 * SECOND)

/* Anyone who can connect can cause a review, and each is a process. */
enum { RUNNING_MAX = 16, WAITING_MAX = 256, REJECTED_MAX = 256 };

struct review {
    struct review *next;
    struct digest token, policy;
    char account[SERVICE_ACCOUNT_MAX + 1]; /* empty if the token was rejected */
    int64_t valid_until;
    struct watch answer; /* its descriptor is -1 unless the review is running */
    struct queued_request *waiting;
};

static struct review *reviews; /* the newest first */

static bool is_jwt(const char *token)
{
    size_t dots = 0;
    for (; *token; token++) {
        if (*token <= ' ' || *token > '~')
            return false;
        dots += *token == '.';
    }
    return dots == 2;
}

static void forget_old_reviews(void)
{
    size_t rejected = 0;
    int64_t now = clock_now();
    for (struct review **link = &reviews, *review; (review = *link);) {
        bool is_old = review->account[0] ? now >= review->valid_until + REMEMBERED_FOR
                                         : now >= review->valid_until || ++rejected > REJECTED_MAX;
        if (is_old && review->answer.fd < 0) {
            *link = review->next;
            free(review);
        } else {
            link = &review->next;
        }
    }
}

static void refuse(struct queued_request *request, const struct error *err)
{
    random_id(request->command.id);
    queue_refuse(request, err);
}

static void dispatch(struct queued_request *request, const struct review *review)
{
    memcpy(request->credentials.service_account, review->account, sizeof(review->account));
    request_dispatch(request);
}

/* The cause goes only to the log, since nobody knows yet who the client is. */
static const struct error *log_failure(const struct error *cause)
{
    static const struct error failure = {ERROR_SERVER_UNAVAILABLE,
                                         "the server cannot have the token reviewed; its log says why"};
    log_event("error", "token_review_failed", KEYS("message", cause->message));
    return &failure;
}

static void take_answer(struct watch *answer)
{
    struct review *review = OWNER_OF(answer, struct review, answer);
    struct error err;
    const struct error *failure = token_review_read(answer->fd, review->account, &err) < 0 ? log_failure(&err) : NULL;
    watch_close(answer);
    if (!failure)
        review->valid_until = clock_now() + (review->account[0] ? ACCEPTED_FOR : REJECTED_FOR);
    for (struct queued_request *request; (request = review->waiting);) {
        review->waiting = request->next_reviewed;
        if (failure)
            refuse(request, failure);
        else
            dispatch(request, review);
    }
}

static int start_review(struct review *review, const char *token, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno(err, "cannot make a socket");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    pid_t child = children_fork();
    if (child == 0)
        token_review_main(config_policy(), token, theirs);
    if (child < 0)
        return fail_errno(err, "cannot start a process");
    review->policy = config_policy()->digest;
    review->valid_until = MIN(review->valid_until, clock_now());
    review->answer = (struct watch){.fd = take_fd(&ours), .handle = take_answer};
    if (watch_add(&review->answer, EPOLLIN) == 0)
        return 0;
    error_set_errno(err, "cannot wait for a review");
    watch_close(&review->answer);
    return -1;
}

static struct review *find_or_add(const struct digest *token)
{
    struct review *review = reviews;
    while (review && strcmp(review->token.hex, token->hex) != 0)
        review = review->next;
    if (review)
        return review;
    forget_old_reviews();
    review = xcalloc(1, sizeof(*review));
    *review = (struct review){.next = reviews, .token = *token, .answer.fd = -1};
    return reviews = review;
}

static bool may_start(const struct review *review)
{
    size_t running = 0;
    for (const struct review *other = reviews; other; other = other->next)
        running += other->answer.fd >= 0 && !other->account[0] == !review->account[0];
    return running < RUNNING_MAX;
}

static void wait_for_review(struct queued_request *request, struct review *review, const char *token)
{
    struct queued_request **last = &review->waiting;
    size_t waiting = 0;
    struct error err;
    for (; *last; last = &(*last)->next_reviewed)
        waiting++;
    if (review->answer.fd < 0 ? !may_start(review) : waiting >= WAITING_MAX)
        refuse(request, &(struct error){ERROR_BUSY, "too many tokens are being reviewed; try again"});
    else if (review->answer.fd < 0 && start_review(review, token, &err) < 0)
        refuse(request, log_failure(&err));
    else
        *last = request;
}

void token_reviews_dispatch(struct queued_request *request, const char *token)
{
    const struct policy *policy = config_policy();
    if (!is_jwt(token) || !request_needs(request)->caller || !token_needs_review(policy, &request->credentials.token)) {
        request_dispatch(request);
        return;
    }
    struct review *review = find_or_add(&request->credentials.token);
    /* A new policy may have another audience or cluster. */
    if (clock_now() < review->valid_until && strcmp(review->policy.hex, policy->digest.hex) == 0)
        dispatch(request, review);
    else
        wait_for_review(request, review, token);
}
