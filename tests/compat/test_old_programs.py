"""Programs written for 0.1 work on today's libraries."""
from scripted import close, reply


def test_a_libagain_program_works(programs):
    programs.run("core")


def test_a_libagain_curl_program_works(programs, server):
    get = [reply(503), reply(200, b"pending"), reply(200, b"ready", {"X-Colour": "green"})]
    posts = [close, close, reply(201)]
    redirect = [reply(302, headers={"Location": "/new"}), reply(200, b"moved")]
    relay = [reply(503, b"busy"), reply(200, b"relayed")]
    programs.run("curl", server.script(*get, *posts, *redirect, reply(200, b"large"), *relay))
    assert [request.method for request in server.seen] == ["GET"] * 3 + ["POST"] * 3 + ["GET"] * 5
    for keyed in server.seen[4:6]:
        assert (keyed.body, keyed.headers["X-Shop"]) == (b"order", "tea")
        assert keyed.headers["Idempotency-Key"].strip('"') == "order-17"


def test_a_keys_program_works(programs, store):
    programs.run("keys", store.place)
