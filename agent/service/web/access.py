"""Access control: the Host header, the token and TLS."""

import base64
import hmac
import os
import re
import ssl

from agent.service.config.secrets import read_secret
from agent.service.config.settings import ConfigError, Settings, is_loopback


class Access:
    def __init__(self, settings: Settings) -> None:
        self.tls = _tls_context(settings)
        file = settings.token_file
        self._token = read_secret(file, "token_file").encode() if file else None
        self._names = {name.lower() for name in (os.uname().nodename, *settings.allowed_hosts)}

    def allows_host(self, header: str, local_address: str) -> bool:
        """Stops DNS rebinding, where a web page points a name of its own at this address.

        The port is left out, since a tunnel changes it.
        """
        match = re.fullmatch(
            r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?", header.strip().lower()
        )
        host = match[1] or match[2] if match else ""
        return is_loopback(host) or host in (local_address.removeprefix("::ffff:"), *self._names)

    def authorizes(self, authorization: str) -> bool:
        """The token may also be a basic password, which is all that `go tool pprof` can send."""
        if self._token is None:
            return True
        scheme, _, offered = authorization.strip().encode().partition(b" ")
        if scheme.lower() == b"basic":
            try:
                offered = base64.b64decode(offered).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != b"bearer":
            return False
        return hmac.compare_digest(offered.strip(), self._token)


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.cert_file:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password given, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise ConfigError(
            f"cert_file and key_file: cannot use them: {error.strerror}. They must be a "
            "certificate and its unencrypted key, in PEM"
        ) from error
    return context
