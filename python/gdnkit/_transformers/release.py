"""Which transformers is installed."""

import transformers
from packaging.version import Version


def is_at_least(release: str) -> bool:
    return Version(transformers.__version__).release >= Version(release).release


def check_release() -> None:
    if not is_at_least("5.17"):
        raise ValueError(f"transformers: found {transformers.__version__}, expected 5.17 or later")
