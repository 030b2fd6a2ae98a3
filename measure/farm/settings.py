"""Where a farm is, and the rule that nothing beyond loopback goes without TLS."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from autotune.compiler.errors import InvalidValueError

MAX_LOCAL_WORKERS = 64


@dataclass(frozen=True)
class FarmSettings:
    scheduler: str | None = None
    local_workers: int | None = None
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    wait: float = 30.0  # seconds, for the scheduler and for a target's first worker
    allow_user_code: bool = False  # whether its workers may be sent users' own kernels

    def __post_init__(self) -> None:
        count, files = self.local_workers, [self.tls_ca, self.tls_cert, self.tls_key]
        if (self.scheduler is None) == (count is None):
            raise InvalidValueError("a farm has either a scheduler or local_workers.")
        if type(self.allow_user_code) is not bool:
            raise InvalidValueError(
                f"allow_user_code is true or false, not {self.allow_user_code!r}."
            )
        if count is not None and not (type(count) is int and 1 <= count <= MAX_LOCAL_WORKERS):
            raise InvalidValueError(
                f"local_workers is from 1 to {MAX_LOCAL_WORKERS}, not {count!r}."
            )
        if self.scheduler is not None and (fault := address_fault(self.scheduler)):
            raise InvalidValueError(f"the scheduler {self.scheduler!r} {fault}.")
        if not (all(files) if self.uses_tls else not any(files)):
            raise InvalidValueError(
                "a tls:// scheduler, and no other, has tls_ca, tls_cert and tls_key."
            )
        for path in filter(None, files):
            if not Path(path).is_file():
                raise InvalidValueError(f"there is no file {str(path)!r} for TLS.")

    @property
    def uses_tls(self) -> bool:
        return str(self.scheduler).lower().startswith("tls:")


def address_fault(address: str) -> str | None:
    """Say why an address is refused, or return None if it is safe.

    Whoever can reach a scheduler or a worker can run any code there, and send us any code back.
    """
    try:
        parts = urlsplit(str(address))
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port and parts.scheme in ("tcp", "tls")) or "@" in parts.netloc or parts.path:
        return "is not like tls://host:8786 or tcp://127.0.0.1:8786"
    if parts.scheme == "tls" or _is_loopback(host):
        return None
    return "is beyond loopback, so it needs tls://"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
