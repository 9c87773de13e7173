"""In each Python with this folder in its path, notes and stops any step towards another host."""

import os
import sys

HERE = (None, "", "0.0.0.0", "localhost", "127.0.0.1", "::1", os.uname().nodename)
RECORD = os.environ["RECORD"]


def refuse(event, arguments):
    """Python calls this before it resolves, connects or sends."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in HERE:
        with open(RECORD, "a") as record:
            print(host, file=record)
        raise ConnectionRefusedError(f"{host} is another host")


sys.addaudithook(refuse)
