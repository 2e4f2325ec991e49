"""Times within a recording as text."""


def format_time_range(start: float, end: float) -> str:
    return f"{format_time(start)}-{format_time(end)}"


def format_time(seconds: float) -> str:
    """Returns `m:ss.ff`, or from one hour `h:mm:ss.ff`."""
    minutes, centiseconds = divmod(round(100 * seconds), 6000)
    hours, minutes = divmod(minutes, 60)
    prefix = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{prefix}:{centiseconds / 100:05.2f}"
