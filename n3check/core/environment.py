"""Describe where a fit computes."""

import platform
from importlib import metadata
from typing import Any


def describe(backend: str, device: str, device_name: str = "") -> dict[str, Any]:
    return {
        "backend": backend,
        "device": device,
        "device_name": device_name or platform.machine(),
        "versions": {name: _version(name) for name in ("n3check", "keras", backend, "numpy")},
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # importable from a folder, or under another name
        return None
