"""What torch.compile's backend has left to PyTorch."""

import logging

_reasons: dict[str, str] = {}


def fallbacks() -> dict[str, str]:
    """Each operator that has stayed in PyTorch, in this process so far, with the reason."""
    return dict(_reasons)


def note(operator: str, reason: str) -> None:
    logging.getLogger("autotune").info("%s stays in PyTorch: %s", operator, reason)
    _reasons.setdefault(operator, reason)
