"""HTTP sessions for TAP services, anonymous or logged in.

ESA's archive exchanges a user name and password for a session cookie, at `login` beside the TAP
endpoint. Gaia@AIP takes an API token in the Authorization header. Credentials stay in memory.
"""

import getpass
import os
import sys
from typing import Any, override
from urllib.parse import urljoin, urlsplit

import requests

from mpidyn import __version__
from mpidyn.errors import InputError

ESA = "https://gea.esac.esa.int/tap-server/tap"
AIP = "https://gaia.aip.de/tap"

_TIMEOUT_SECONDS = (30, 300)  # to connect, and between two reads
_MIN_SESSION_ID_LENGTH = 8  # masking a shorter cookie, such as "1", would garble messages
_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")


class ServiceSession(requests.Session):
    """A session that sends its token and cookies only to the scheme, host and port of `service`."""

    def __init__(self, service: str) -> None:
        super().__init__()
        self.service = service
        self.token = ""
        self.headers["User-Agent"] = f"mpidyn/{__version__}"

    @override
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send one request or redirect. pyvo's timeouts are replaced: they are 10 s, or absent."""
        if _get_origin(request.url or "") != _get_origin(self.service):
            request.headers.pop("Authorization", None)
            request.headers.pop("Cookie", None)
        elif self.token:
            request.headers["Authorization"] = f"Token {self.token}"
        return super().send(request, **options | {"timeout": _TIMEOUT_SECONDS})

    def log_in(self, user: str, password: str) -> None:
        url = urljoin(self.service.rstrip("/"), "login")
        # A redirect could forward the form to another host.
        form = {"username": user, "password": password}
        response = self.post(url, form, allow_redirects=False)
        if response.status_code == 429 or response.status_code >= 500:
            # Without the response's text, which could quote the form.
            raise requests.HTTPError(f"HTTP {response.status_code} from {url}", response=response)
        if response.status_code != 200 or not response.cookies:
            raise InputError(
                f"{url}: the login gave no session (HTTP {response.status_code}); check the user "
                "name and password"
            )

    def redact_secrets(self, text: str) -> str:
        """Mask the token and the session cookies, which a service may quote in a URL or error."""
        cookies = [c.value for c in self.cookies if len(c.value or "") >= _MIN_SESSION_ID_LENGTH]
        for secret in filter(None, (self.token, *cookies)):
            text = text.replace(secret, "***")
        return text


def validate_service_url(url: str) -> None:
    """Raise InputError, without quoting `url`, unless it is an HTTP URL free of credentials."""
    try:
        scheme, host, _ = _get_origin(url)
    except ValueError:
        scheme, host = "", None
    if "@" in url:
        raise InputError("--service: the URL must not contain credentials; use --login")
    if scheme not in ("http", "https") or not host:
        raise InputError("--service: expected a URL such as https://HOST/PATH")


def read_credentials(service: str) -> str | tuple[str, str]:
    """Return a token, or a user name and password, or "" for anonymous access to `service`."""
    origin = scheme, host, _ = _get_origin(service)
    if scheme != "https" and host not in _LOOPBACK_HOSTS:
        raise InputError(f"{service}: --login needs an https:// URL, to encrypt the credentials")
    # Each archive has its own variables, so that --service cannot send them elsewhere.
    archive = {_get_origin(ESA): "ESA", _get_origin(AIP): "AIP"}.get(origin, "TAP")
    token_variable = f"MPIDYN_{archive}_TOKEN"
    if archive == "AIP" or (archive == "TAP" and token_variable in os.environ):
        token = _read_secret(token_variable, f"API token for {host} (empty for anonymous)").strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{token_variable}: a token has only printable ASCII characters")
        return token
    user = _read_secret(f"MPIDYN_{archive}_USER", f"User name at {host} (empty for anonymous)")
    if not user:
        return ""
    return user, _read_secret(f"MPIDYN_{archive}_PASSWORD", f"Password at {host}")


def _read_secret(variable: str, prompt: str) -> str:
    if variable in os.environ:
        return os.environ[variable]
    if not sys.stdin.isatty():
        raise InputError(f"--login: no terminal to prompt on; set {variable} in the environment")
    return getpass.getpass(f"{prompt}: ")


def _get_origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
