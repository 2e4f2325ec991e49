"""The digests that name a sweep's trials and baselines, and identify its data. They are stored."""

import hashlib
import json
from typing import Any


def digest_values(values: Any) -> str:
    """Returns a short name for JSON-serializable values."""
    # The letter keeps a spreadsheet from parsing it as a number.
    return "r" + hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:11]
