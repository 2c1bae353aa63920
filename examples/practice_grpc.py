"""A small, unreliable gRPC shop, and its client, to try the recipes on.

Usage: practice_grpc.py PORT                     serves
       practice_grpc.py PORT METHOD TEXT [KEY]   makes one call

GetPrice   fails twice with UNAVAILABLE, then answers, and so on
Order      books the text as an order

The service is shop.Shop. Its messages are plain text, so that it needs no generated code.
"""
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import grpc

is_busy = cycle([True, True, False])
orders: list[bytes] = []


def get_price(item: bytes, context: grpc.ServicerContext) -> bytes:
    if next(is_busy):
        context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
    return b"%b costs 3" % item


def order(item: bytes, context: grpc.ServicerContext) -> bytes:
    orders.append(item)
    return b"order %d: %b" % (len(orders), item)


def serve(address: str) -> None:
    unary = grpc.unary_unary_rpc_method_handler
    methods = {"GetPrice": unary(get_price), "Order": unary(order)}
    shop = grpc.method_handlers_generic_handler("shop.Shop", methods)
    server = grpc.server(ThreadPoolExecutor(8), [shop])
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def call(address: str, method: str, text: str, key: str = "") -> None:
    metadata = [("idempotency-key", key)] if key else []
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            send = channel.unary_unary(f"/shop.Shop/{method}")
            print(send(text.encode(), timeout=30, metadata=metadata).decode())
        except grpc.RpcError as failure:
            sys.exit(f"{failure.code().name}: {failure.details()}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 4, 5) or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    place = f"127.0.0.1:{sys.argv[1]}"
    if len(sys.argv) == 2:
        serve(place)
    else:
        call(place, *sys.argv[2:])
