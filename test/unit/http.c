/* Responses. The broker's tests in egress.c cover requests. */
#include "runtime/base/http.h"
#include "test/unit/support.h"

SUITE(http);

#define OK "HTTP/1.1 200 OK\r\n"

static bool parse(const char *text, struct http_response *response, const char **body)
{
    long length = http_head_length(text, strlen(text));
    *body = text + (length > 0 ? length : 0);
    return length > 0 && http_response_parse(text, (size_t)length, response);
}

Test(http, a_response_ends_where_its_framing_says)
{
    for (const char *const *text = KEYS(OK "content-length: 3\r\n\r\nabcMORE",
                                        OK "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n2;x\r\nbc\r\n0\r\n\r\nMORE");
         *text; text++) {
        AUTO_BUFFER struct buffer data = {0};
        struct http_response response;
        const char *rest;
        cr_assert(parse(*text, &response, &rest) && response.status == 200, "%s", *text);
        for (; response.body.state != BODY_DONE && *rest; rest++)
            cr_assert_eq(http_body_take(&response.body, rest, 1, &data), 1);
        expect_text(buffer_text(&data), "abc");
        expect_text(rest, "MORE");
    }
}

Test(http, what_is_no_response_is_refused)
{
    struct http_response response;
    const char *rest;
    cr_assert(parse("HTTP/1.0 407\r\n\r\n", &response, &rest) && response.status == 407 && response.is_1_0);
    for (const char *const *text =
             KEYS("SSH-2.0-x\r\n\r\n", "HTTP/2 200\r\n\r\n", "HTTP/1.1 2\r\n\r\n", "HTTP/1.1 2000\r\n\r\n",
                  OK "Content-Length: -1\r\n\r\n", OK "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
                  OK "no colon\r\n\r\n");
         *text; text++)
        cr_assert_not(parse(*text, &response, &rest), "%s", *text);
}
