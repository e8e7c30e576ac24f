"""How dates, times and decimals are written in a JSON string, as patterns and in words."""

# RFC 3339 with the offset optional, and durations as Pydantic writes them. It checks the calendar.
_TIME = r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?([Zz]|[+-][0-9]{2}:[0-9]{2})?"
PATTERNS = {
    "date-time": rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[Tt ]{_TIME}$",
    "time": f"^{_TIME}$",
    "duration": r"^-?P",
}
DECIMAL = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"

# By the keyword that failed and its setting. Each completes "must be …".
IN_WORDS = {
    ("format", "date"): "a valid date, as YYYY-MM-DD",
    ("format", "date-time"): "a valid date-time, as YYYY-MM-DDTHH:MM:SS with Z or an offset",
    ("format", "time"): "a valid time, as HH:MM:SS with Z or an offset",
    ("pattern", PATTERNS["date-time"]): "a valid date-time, as YYYY-MM-DDTHH:MM:SS",
    ("pattern", PATTERNS["time"]): "a valid time, as HH:MM:SS",
    ("pattern", PATTERNS["duration"]): "an ISO 8601 duration, such as PT1H30M",
    ("pattern", DECIMAL): "a number, with no unit or thousands separator",
}
