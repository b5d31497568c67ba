"""Publishes a stock change with plain stomp.py: `python warehouse.py SKU QUANTITY [PORT]`."""

import json
import sys

import stomp


def publish(sku: str, quantity: int, port: int = 61613) -> None:
    connection = stomp.Connection12([("127.0.0.1", port)])
    confirmation = stomp.WaitingListener("stored")
    connection.set_listener("confirmation", confirmation)
    connection.connect(wait=True)
    body = json.dumps({"sku": sku, "quantity": quantity}).encode()
    connection.send("/topic/stock.changed", body, "application/json", persistent="true", receipt="stored")
    confirmation.wait_on_receipt()
    connection.disconnect()


if __name__ == "__main__":
    publish(sys.argv[1], *map(int, sys.argv[2:]))
