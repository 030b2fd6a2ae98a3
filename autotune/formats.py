"""Times and configs as people read them."""

from collections.abc import Mapping


def format_seconds(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{seconds:.3f} s"
    return f"{seconds * 1e6:,.0f} us" if seconds >= 1e-4 else f"{seconds * 1e6:.2f} us"


def format_config(config: Mapping[str, object]) -> str:
    return " ".join(f"{name}={str(value).lower()}" for name, value in sorted(config.items()))
