"""Builds and runs the C examples of a manual, today's or an earlier one."""
from pathlib import Path

from scripted import reply
from support import CC, output_of

LIBRARIES = ["again-curl", "again-fleet", "again-keys-sqlite", "again-keys-postgres"]
# For an example that is only a function: what comes before a main, and what must hold in it.
CALLERS = {
    "lock_patiently": ("", 'lock_patiently(fileno(fopen("lock", "w"))) == 0'),
    "call_payments": (
        "again_outcome pay(const again_call *call, void *arg) { return again_from_errno(0); }",
        "call_payments(pay, NULL) == AGAIN_SUCCEEDED",
    ),
    "call_github": (
        "again_outcome get(const again_call *call, void *arg) { return again_from_errno(0); }",
        "call_github(get, NULL) == AGAIN_SUCCEEDED",
    ),
    "call_for": (
        "again_outcome get(const again_call *call, void *arg) { return again_from_errno(0); }",
        "call_for(7, get, NULL) == AGAIN_SUCCEEDED",
    ),
    "join_fleet": ("", 'join_fleet("redis://127.0.0.1:1") != NULL'),
    "consult_guard": (
        """again_concurrency guard; again_ticket first, second, *begun;
        void begin_work(again_ticket *ticket) { begun = ticket; }
        void refuse(again_ticket *ticket) {}
        void set_timer(again_ns at) {}""",
        """again_concurrency_init(&guard, &(again_concurrency_settings){.limit = 1}) == 0
        && again_concurrency_enter(&guard, &first, again_now()) == AGAIN_GO
        && again_concurrency_enter(&guard, &second, again_now()) == AGAIN_WAIT
        && (again_concurrency_leave(&guard, &first, true, again_now()), consult_guard(&guard),
            begun == &second)""",
    ),
    "place_order": ("", 'place_order(curl_easy_init(), "{}", "k") == 201'),
    "save_file": (
        "",
        """!save_file(curl_easy_init(), "https://shop.example", "file") && !fopen("file", "r")""",
    ),
    "check_stock": (
        """#include <string.h>
        const char *find(const void *baggage, const char *name, size_t index)
        { return index == 0 && strcmp(name, "baggage") == 0 ? baggage : NULL; }""",
        """check_stock(curl_easy_init(), find, "again-retry=1") == AGAIN_STOP_NESTED
        && check_stock(curl_easy_init(), find, "") == AGAIN_SUCCEEDED""",
    ),
    "handle_charge": (
        """int charges; again_keys *keys;
        int charge_card(again_claim *claim, int32_t *code, again_bytes *result, void *arg)
        { *code = 200 + ++charges; return AGAIN_OK; }
        int respond(int status, again_bytes body) { return status; }
        int charge(const char *body)
        { return handle_charge(keys, "u", "k", (again_bytes){body, 1}); }""",
        """again_keys_open_sqlite("db", NULL, &keys) == 0
        && charge("a") == 201 && charge("a") == 201 && charge("b") == 422""",
    ),
}


def compile_example(name, code, flags):
    Path(f"{name}.c").write_text(code)
    output_of(*CC, "-std=gnu11", "-Wall", "-Werror", f"{name}.c", *flags, "-o", name)
    return f"./{name}"


def run_example(code, flags, server):
    """It must exit with 0. One that is only a function gets a main, which checks its result."""
    if "int main(" not in code:
        before, claim = next(caller for name, caller in CALLERS.items() if name in code)
        code += f"#include <stdio.h>\n{before}\nint main(void) {{ return !({claim}); }}"
    code = code.replace("https://shop.example", server.script(reply(503), reply(201)))
    output_of(compile_example("example", code, flags), env={"ASAN_OPTIONS": "detect_leaks=0"})
