"""Secrets that the broker adds, and the job never has."""

import gzip
import json
import subprocess
import zlib

from lab import PRIVATE, PROXY, RUNTIER, Case

VALUE = "sk-Route/Secret+1"
SENT, HIDDEN = [f"Bearer {VALUE}"], f"Bearer {'*' * len(VALUE)}"
STATUS = "status() { curl -s --path-as-is -o /dev/null -w '%{http_code}\\n' \"$@\"; }\n"
CONNECT = "import http.client, json, os\nconnection = http.client.HTTPConnection(os.environ['URL'].split('/')[2])"


class RouteCase(Case):
    def give_route(self, egress: dict[str, object] | None = None, **keys: object) -> None:
        (self.lab.root / "billing").write_text(f"{VALUE}\n")
        (self.lab.root / "billing").chmod(0o600)
        route = {"url": "https://api.test/base/", "prefix": "Bearer ", "env": "URL", "ca_file": "ca.pem", **keys}
        self.allow(
            role={"secrets": ["billing"]}, secrets={"billing": {"file": "billing", "route": route}}, egress=egress
        )


class OnRunc(RouteCase):
    def test_the_server_gets_the_secret_and_the_job_never_does(self) -> None:
        self.give_route()
        # Reversed, so that it is not the masking of output that hides the value.
        result = self.expect(
            "bash",
            """{ curl -sS -H 'Authorization: mine' -H 'Host: other.test' "$URL/a?b=c" $URL/again
              head -c 3000000 /dev/zero | curl -sS --data-binary @- $URL/upload
              curl -sS $URL/trickle; echo
              curl -sSi --compressed $URL/gzip | tr -d '\\r' | grep Bearer
              env | grep -c Secret; } | rev""",
            *(
                line[::-1]
                for line in (
                    f"GET api.test/base/a?b=c 0 {HIDDEN}",
                    f"GET api.test/base/again 0 {HIDDEN}",
                    f"POST api.test/base/upload 3000000 {HIDDEN}",
                    *(HIDDEN, f"X-Seen: {HIDDEN}", HIDDEN, "0"),
                )
            ),
        )
        self.assertEqual([request[2:] for request in self.lab.requests], [("api.test", SENT)] * 5)
        self.expect_listed(result, "allowed", "api.test 443")
        self.assertNotIn(VALUE, (self.state / "audit.jsonl").read_text())

    def test_it_streams_both_ways(self) -> None:
        self.give_route()
        self.expect(
            "python",
            """import os, socket
connection = socket.create_connection(('127.0.0.1', int(os.environ['URL'].split(':')[2])))
connection.sendall(b'POST /duplex HTTP/1.1\\r\\nHost: x\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n')
reply = connection.makefile('rb')
for word in b'one!', b'two!':
    connection.sendall(b'4\\r\\n' + word + b'\\r\\n')
    print(next(line for line in reply if b'!' in line).decode().strip())
connection.sendall(b'0\\r\\n\\r\\n')
print(reply.readline().decode().strip())""",
            *("ONE!", "TWO!", "0"),
        )


class OnCrun(OnRunc):
    backend = "crun"


class OnRunsc(OnRunc):
    backend = "runsc"


class OnShim(OnRunc):
    backend = "shim"


class Rules(RouteCase):
    def test_methods_and_paths_can_be_restricted(self) -> None:
        self.give_route(methods=["get", "HEAD"], paths=["/v1/invoices"])
        tricks = "/../admin", "/%2e%2E/admin", "/..%2fadmin", "//admin", "/%252e%252e/admin", "/..;/admin", "x"
        result = self.expect(
            "bash",
            f"""{STATUS}status $URL/v1/invoices; status -I $URL/v1/invoices/7
            status --request-target http://other.test/v1/invoices $URL
            status -d x $URL/v1/invoices; status -X TRACE $URL/v1/invoices; status $URL/v1
            for trick in {" ".join(map(repr, tricks))}; do status "$URL/v1/invoices$trick"; done""",
            *["200"] * 3,
            *["403"] * (3 + len(tricks)),
        )
        self.assertEqual([request[2] for request in self.lab.requests], ["api.test"] * 3)
        self.expect_listed(result, "denied", "api.test 443 method", "api.test 443 path")

    def test_the_audit_log_has_each_method_and_path_but_no_query_or_secret(self) -> None:
        for name in "billing", "other":
            (self.lab.root / name).write_text(f"{name}-{VALUE}")
        route = {"url": "https://api.test/base", "env": "URL", "ca_file": "ca.pem", "methods": ["GET"]}
        secrets = {"billing": {"file": "billing", "route": route}, "other": {"file": "other", "env": "OTHER"}}
        self.allow(role={"secrets": list(secrets)}, secrets=secrets)
        script = f"""{STATUS}status "$URL/a?card=1"; status "$URL/a?card=2"; status -X DELETE $URL/a
            status $URL/$OTHER; status $URL/b/{"x" * 235}$OTHER"""
        result = self.expect("bash", script, "200", "200", "403", "200", "200")
        command = [RUNTIER, "audit", "list", "--rows", "--last=1", "--state-dir", str(self.state), "--destination"]
        (row,) = json.loads(subprocess.check_output([*command, "api.test:443"]))
        self.assertEqual(row["id"], result["id"])
        self.assertEqual(
            [(use["method"], use["path"], use["count"], use.get("reason")) for use in row["routes"]],
            [
                ("GET", "/base/a", 2, None),
                ("DELETE", "/base/a", 1, "method"),
                ("GET", "/base/" + "*" * len(f"other-{VALUE}"), 1, None),
                ("GET", "/base/b/...", 1, None),
            ],
        )
        self.assertEqual(json.loads(subprocess.check_output([*command, "api.test:80", "--since", row["time"]])), [])

    def test_plain_http_goes_to_an_address_that_the_policy_gives(self) -> None:
        (self.lab.root / "billing").write_text(VALUE)
        for host in "inner.test", PRIVATE:
            route = {"url": f"http://{host}/base", "prefix": "Bearer ", "env": "URL"}
            secrets = {"billing": {"file": "billing", "route": route}}
            self.allow(role={"secrets": ["billing"]}, secrets=secrets, hosts={"inner.test": PRIVATE})
            result = self.expect("bash", "curl -sS $URL/a", f"GET {host}/base/a 0 {HIDDEN}")
            self.assertEqual(self.lab.requests[-1][2:], (host, SENT))
            self.expect_listed(result, "allowed", f"{host} 80")

    def test_a_request_that_may_change_something_is_never_sent_twice(self) -> None:
        self.give_route()
        requests = [("POST", {}), ("POST", {"Content-Length": "0"}), ("PUT", {}), ("DELETE", {})]
        self.expect(
            "python",
            f"""{CONNECT}
for method, headers in {requests}:
    connection.request('GET', '/first')
    connection.getresponse().read()
    connection.putrequest(method, '/hang-up')
    for header in headers.items():
        connection.putheader(*header)
    connection.endheaders()
    print(connection.getresponse().status)
    connection.close()""",
            *["502"] * len(requests),
        )
        sent = [request[0] for request in self.lab.requests if request[1].endswith("/hang-up")]
        self.assertEqual(sent, [method for method, _ in requests])

    def test_a_compression_is_undone_and_any_other_content_encoding_is_passed_on(self) -> None:
        self.give_route()
        text = f"<{VALUE}>".encode()
        packed, many = gzip.compress(text), 5000
        # Both formats can hold a block as it is, which needs no compressor.
        brotli = ((len(text) - 1) << 4 | 1 << 20).to_bytes(3, "little") + text + b"\3"
        zstd = b"\x28\xb5\x2f\xfd\x20%c%s%s" % (len(text), (len(text) << 3 | 1).to_bytes(3, "little"), text)
        cases = [
            ("UTF-8", text, "UTF-8 1"),
            ("identity", text, "None 1"),
            ("GZIP, aws-chunked", packed, "aws-chunked 1"),
            ("gzip", packed + gzip.compress(text * many), f"None {many + 1}"),
            ("gzip", b"", "None 0"),
            ("deflate", zlib.compress(text), "None 1"),
            ("deflate", zlib.compress(text, wbits=-15), "None 1"),
            ("br", brotli, "None 1"),
            ("zstd,gzip", gzip.compress(zstd * many), f"None {many}"),
            ("gzip", packed[:-4], "broken"),
            ("br", brotli[:-1], "broken"),
            ("zstd", text, "broken"),
        ]
        self.expect(
            "python",
            f"""{CONNECT}
for coding, body, _ in {cases}:
    try:
        connection.request('POST', '/coded', body, {{'X-Coding': coding}})
        reply = connection.getresponse()
        *rest, last = reply.read().split(b'<{"*" * len(VALUE)}>')
        print(reply.headers['Content-Encoding'], len(rest), *filter(None, [*rest, last]))
    except (OSError, http.client.HTTPException):
        print('broken')
        connection.close()""",
            *(expected for _, _, expected in cases),
        )

    def test_empty_headers_are_passed_both_ways(self) -> None:
        self.give_route()
        self.expect(
            "python",
            f"""{CONNECT}
for headers in {{'X-Empty': '', 'Accept': ''}}, {{'Accept': 'a/b'}}, {{}}:
    connection.request('GET', '/headers', headers=headers)
    reply = connection.getresponse()
    print(repr(reply.headers['X-Empty']), [pair for pair in json.load(reply) if pair[0] in ('X-Empty', 'Accept')])""",
            *("'' [['X-Empty', ''], ['Accept', '']]", "'' [['Accept', 'a/b']]", "'' []"),
        )

    def test_the_pieces_of_a_reply_do_not_show_how_much_of_a_guess_is_right(self) -> None:
        self.give_route()
        spellings = "{}", "." * 1000 + "{}", "{}\n"
        pairs = (VALUE[:8], "sk-Wrong"), (VALUE[:8].encode().hex(), b"sk-Wrong".hex())
        guesses = [spelling.format(guess) for spelling in spellings for pair in pairs for guess in pair]
        result = self.run_code(
            "python",
            f"""import os, subprocess
for guess in {guesses}:
    raw = subprocess.check_output(['curl', '-sS', '--raw', '--data-binary', guess, os.environ['URL'] + '/halves'])
    print(*(int(size, 16) for size in raw.split(b'\\r\\n')[:-1:2]))""",
        )
        sizes = [[int(size) for size in line.split()] for line in result["stdout"].splitlines()]
        self.assertEqual([sum(pieces) for pieces in sizes], [2 * len(guess) for guess in guesses])
        self.assertEqual(sizes[::2], sizes[1::2])

    def test_output_does_not_confirm_a_guess_at_what_the_job_was_not_given(self) -> None:
        (self.lab.root / "login").write_text("user:word\n")
        self.give_route({"proxy": f"http://{PRIVATE}:{PROXY}", "proxy_credentials": {"file": "login"}})
        self.expect("sh", f"echo {VALUE} user:word", f"{VALUE} user:word")

    def test_a_redirect_is_returned_and_a_route_is_no_network(self) -> None:
        self.give_route()
        self.expect("bash", f"{STATUS}status $URL/redirect; status -k https://api.test/ || true", "302", "000")
        self.assertEqual(len(self.lab.requests), 1)

    def test_the_secret_goes_only_to_a_verified_server_at_an_allowed_address(self) -> None:
        for keys, kind, entry in (
            ({"url": "https://uncertified.test"}, "allowed", "uncertified.test 443 tls_failed"),
            ({"ca_file": None}, "allowed", "api.test 443 tls_failed"),
            ({"url": "https://private.wild.test"}, "denied", "private.wild.test 443 forbidden_address"),
        ):
            self.give_route(None, **keys)
            result = self.expect("bash", f"{STATUS}status $URL/", "502" if kind == "allowed" else "403")
            self.expect_listed(result, kind, entry)
        self.assertEqual(self.lab.requests, [])

    def test_it_goes_through_the_upstream_proxy(self) -> None:
        self.give_route({"proxy": f"http://{PRIVATE}:{PROXY}"}, url="https://far.test")
        self.expect("sh", "curl -sS $URL/a $URL/b", f"GET far.test/a 0 {HIDDEN}", f"GET far.test/b 0 {HIDDEN}")
        self.assertEqual([head.split()[1] for head in self.lab.proxied], [b"far.test:443"])
