"""Display names for channels and tract variables."""

SENSOR_NAMES = {
    "ul": "Upper lip",
    "ll": "Lower lip",
    "li": "Jaw",
    "tt": "Tongue tip",
    "tb": "Tongue body",
    "td": "Tongue back",
    "v": "Soft palate",
}
SUFFIX_NAMES = {"x": "frontness", "y": "height", "degree": "to palate", "place": "place"}
VARIABLE_NAMES = {
    "lip_aperture": "Lip sensor distance",
    "lip_opening": "Lip opening",
    "lip_protrusion": "Lip protrusion",
    "jaw_opening": "Jaw opening",
    "velum_opening": "Soft palate opening",
    "pitch": "Pitch",
    "level": "Loudness",
}


def plain_name(name: str) -> str:
    """Return the display name of a sensor, channel or tract variable: "Tongue tip height" for `tt_y`.

    An unknown `name` is returned unchanged.
    """
    sensor, _, suffix = name.rpartition("_")
    if sensor in SENSOR_NAMES and suffix in SUFFIX_NAMES:
        return f"{SENSOR_NAMES[sensor]} {SUFFIX_NAMES[suffix]}"
    return VARIABLE_NAMES.get(name) or SENSOR_NAMES.get(name, name)
