"""Who may use the server."""

import hmac
import ipaddress
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from .errors import ChatError
from .settings import Serve


def listen(settings: Serve) -> socket.socket:
    """Binds the address. That comes before the model is loaded, so that a mistake shows at once."""
    where = f"{settings.host}:{settings.port}"
    if not all("!" <= letter <= "~" for letter in settings.api_key):
        raise ChatError("--api-key: must be printable ASCII, without spaces or line ends")
    try:
        found = socket.getaddrinfo(
            settings.host or None, settings.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, if there is one.
        if not (settings.api_key or _is_loopback(str(address[0]))):
            raise ChatError(
                f"{where} is not on loopback, so it needs --api-key or LOCKSTEP_API_KEY"
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise ChatError(f"{where}: cannot listen: {getattr(error, 'strerror', error)}") from None


def admit(settings: Serve, headers: Mapping[str, str]) -> None:
    if settings.api_key:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        offered = (
            headers.get("x-api-key", ""),
            token.strip() if scheme.lower() == "bearer" else "",
        )
        key = settings.api_key.encode()
        if not any(hmac.compare_digest(k.encode(errors="replace"), key) for k in offered):
            raise ChatError("the API key is missing or wrong", 401, "invalid_api_key")
        return
    # A web page can make a browser call a loopback port, by address or by a name of its own.
    for url in ("//" + headers.get("Host", "localhost"), headers.get("Origin", "//localhost")):
        try:
            host = urlsplit(url).hostname or ""
        except ValueError:
            host = ""
        if host not in ("localhost", settings.host.lower()) and not _is_loopback(host):
            raise ChatError("without --api-key, Host and Origin must be on loopback", 403)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
