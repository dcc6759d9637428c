"""Formats names and times for display."""

from sagittal import FRAME_RATE, SagittalError


def sanitize_text(text: object) -> str:
    """Replace the unprintable characters of `text`, so that files and servers cannot send control codes."""
    return "".join(character if character.isprintable() else "�" for character in str(text))


def format_time(frame: int, decimals: int = 2) -> str:
    """Format the time of `frame` as M:SS.ss, or H:MM:SS.ss from one hour."""
    seconds, hundredths = divmod(frame, FRAME_RATE)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    whole = f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
    return f"{whole}.{f'{hundredths:02}'[:decimals]}" if decimals else whole


def parse_time(text: str) -> int:
    """Return the frame index for `text` in the form SECONDS, M:SS or H:MM:SS."""
    try:
        parts = [float(part) for part in text.replace(",", ".").split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or not all(0 <= part < 1e9 for part in parts):
        raise SagittalError(f"{text!r} is not a time; give seconds or minutes and seconds, as in 75.5 or 20:00")
    return round(FRAME_RATE * sum(part * 60**power for power, part in enumerate(reversed(parts))))
