"""Refuses every address but loopback, in the tests and in each Python that they start."""

import sys


def _is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    is_ipv4_loopback = str(host).startswith("127.") and host.replace(".", "").isdigit()
    return host in (None, "localhost", "::1") or is_ipv4_loopback


def _refuse_outside_addresses(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not _is_loopback(host):
        raise PermissionError(f"the tests may reach only loopback, and not {host}")


sys.addaudithook(_refuse_outside_addresses)
