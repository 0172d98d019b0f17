"""Where the bus listens, and which requests are meant for it."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket
import stat
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, urlsplit

from hil.errors import InputError

DEFAULT_PORT = 8470
_LOOPBACK = "127.0.0.1"
# Nobody outside can own a name in these domains, so none can be rebound to this machine.
_LOCAL_DOMAINS = ("", ".local", ".lan", ".home.arpa", ".internal")
_FORMS = "Give HOST:PORT, such as 127.0.0.1:8470, or unix:PATH."


@dataclass(frozen=True)
class Address:
    """A TCP host and port, or the path of a Unix socket."""

    host: str = "localhost"
    port: int = 0
    path: str | None = None

    def __str__(self) -> str:
        return f"unix:{self.path}" if self.path else self.authority

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def everywhere(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def url(self, token: str) -> str:
        base = str(self) if self.path else f"http://{self.authority}/"
        return f"{base}?token={quote(token, safe='')}"


def parse_listen(text: str) -> Address:
    if text.startswith("unix:") and text != "unix:":
        return Address(path=os.path.abspath(os.path.expanduser(text.removeprefix("unix:"))))
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise InputError(f"--listen {text}: it has no port from 0 to 65535.\n{_FORMS}")
    return Address(host.strip("[]") or _LOOPBACK, int(port))


def parse_url(text: str) -> tuple[Address, str | None]:
    """The address and the token in what a run printed, or in HOST:PORT."""
    place, _, query = text.strip().partition("?")
    token = parse_qs(query).get("token", [None])[0]
    if place.startswith("unix:") and place != "unix:":
        return parse_listen(place), token
    with contextlib.suppress(ValueError):
        parts = urlsplit(place if "://" in place else f"//{place}")
        if parts.scheme in ("", "http", "ws") and parts.hostname:
            return Address(parts.hostname, parts.port or DEFAULT_PORT), token
    raise InputError(
        f"{place} is not the address of a run.\nGive the http:// or unix: address that it printed."
    )


def open_listener(listen: str | None) -> tuple[socket.socket, Address]:
    """A listening socket, and its address with the port that it was given."""
    if listen is None:
        with contextlib.suppress(InputError):
            return open_listener(f"{_LOOPBACK}:{DEFAULT_PORT}")
        return open_listener(f"{_LOOPBACK}:0")
    address = parse_listen(listen)
    try:
        if address.path:
            return _listen_unix(address.path), address
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, *_, where = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        listener = socket.create_server(where, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--listen {listen}: {_explain(error)}") from None
    return listener, Address(address.host, listener.getsockname()[1])


def _explain(error: OSError | UnicodeError) -> str:
    if isinstance(error, socket.gaierror | UnicodeError) or error.errno == errno.EADDRNOTAVAIL:
        return f"that is no address of this machine.\n{_FORMS}"
    if error.errno == errno.EADDRINUSE:
        return "the address is in use.\nStop what listens there, or choose another."
    return f"{os.strerror(error.errno) if error.errno else error}.\nChoose another address."


def _listen_unix(path: str) -> socket.socket:
    if os.path.lexists(path):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError("a file that is not a socket is there")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)  # left by a run that was killed
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def host_is_ours(header: str, address: Address) -> bool:
    """Whether a Host header names this server. Any port will do, since a tunnel changes it."""
    if address.path:
        return True
    try:
        name = (urlsplit(f"//{header}").hostname or "").rstrip(".")
    except ValueError:
        return False
    if name == address.host.lower() or _is_loopback(name):
        return True
    if _is_loopback(address.host):
        return False
    machine = socket.gethostname().lower()
    names = [machine, *(machine.partition(".")[0] + domain for domain in _LOCAL_DOMAINS)]
    return name in names or _as_ip(name) is not None


def _is_loopback(name: str) -> bool:
    number = _as_ip(name)
    return name == "localhost" or (number is not None and number.is_loopback)


def _as_ip(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
