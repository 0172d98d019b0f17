"""A WebSocket client with no thread and no manners: it reads only when told, and never pongs."""

import json
import socket
import struct

from hil.runner.bus.address import parse_url

UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
}
TEXT, BINARY, CLOSE = 1, 2, 8


def _no_constants(word):
    raise AssertionError(f"{word} is not JSON")


class PlainSocket:
    def __init__(self, url):
        address, token = parse_url(url)
        port = address.port
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(30)
        self.socket.connect(("127.0.0.1", port))
        headers = "".join(f"{key}: {value}\r\n" for key, value in UPGRADE.items())
        request = f"GET /ws?token={token} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{headers}\r\n"
        self.socket.sendall(request.encode())
        self._file = self.socket.makefile("rb")
        assert b" 101 " in self._file.readline()
        while self._file.readline().strip():
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._file.close()
        self.socket.close()

    def send(self, message, opcode=TEXT):
        data = (message if isinstance(message, str) else json.dumps(message)).encode()
        if len(data) < 126:
            head = struct.pack("!BB", 0x80 | opcode, 0x80 | len(data))
        elif len(data) < 1 << 16:
            head = struct.pack("!BBH", 0x80 | opcode, 0x80 | 126, len(data))
        else:
            head = struct.pack("!BBQ", 0x80 | opcode, 0x80 | 127, len(data))
        self.socket.sendall(head + bytes(4) + data)

    def __iter__(self):
        """The messages, until the server closes."""
        while head := self._file.read(2):
            length = head[1]
            if length >= 126:
                length = int.from_bytes(self._file.read(2 if length == 126 else 8))
            data = self._file.read(length)
            if head[0] & 15 == CLOSE or len(data) < length:
                return
            if head[0] & 15 == TEXT:
                yield json.loads(data, parse_constant=_no_constants)

    def next(self, *types):
        return next(message for message in self if not types or message["type"] in types)

    def ask(self, message, opcode=TEXT):
        self.send(message, opcode)
        return self.next("ack", "error")
