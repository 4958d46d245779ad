"""Runs a command in a network namespace of its own, with loopback and no route out.

Ray's usage statistics and hardware detection know outside addresses, so every test and benchmark that starts
it puts PREFIX before its command.
"""

import fcntl
import os
import secrets
import socket
import struct
import sys

UNSHARE = ["unshare", "--map-root-user", "--net"]
PREFIX = [*UNSHARE, sys.executable, __file__]
SET_FLAGS, UP, LOOPBACK, RUNNING = 0x8914, 0x1, 0x8, 0x40


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def main(command: list[str]) -> None:
    if not is_isolated():
        sys.exit("this network namespace has a way out; start it with " + " ".join(UNSHARE))
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH14x", b"lo", UP | LOOPBACK | RUNNING))
    for_ray = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    os.execvpe(command[0], command, os.environ | for_ray)


if __name__ == "__main__":
    main(sys.argv[1:])
