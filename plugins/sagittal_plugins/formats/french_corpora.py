"""The tracks of two open French corpora, PB2007 and BY2014, as others describe them. No real file has been tried."""

from pathlib import Path

import numpy as np

from sagittal import Format, RawTrack, SagittalError, read_text

from .text import read_numbers

SAMPLE_RATE = 100
# Both call the middle one of their three tongue sensors the dorsum, and the last one the back.
PB2007_SENSORS = {"li": "jaw", "tt": "tip", "tb": "dorsum", "td": "back", "ul": "upperlip", "ll": "lowerlip"}
BY2014_SENSORS = ("rightcorner", "leftcorner", "lowerlip", "upperlip", "jaw", "tip", "dorsum", "back", "velum")


class Pb2007(Format):
    """PB2007's `.seq`: a header line, and then `#` and 12 values in cm for each frame."""

    name = "pb2007"
    suffixes = (".seq",)

    def read_track(self, path: Path) -> RawTrack:
        names = [f"{sensor}_{axis}" for axis in "xz" for sensor in PB2007_SENSORS.values()]
        body = read_text(path).lstrip().partition("\n")[2]
        frames = [frame.split() for frame in body.split("#")[1:]]
        if not frames:
            raise SagittalError("the file has no frame; expected a # and 12 values per frame")
        for number, frame in enumerate(frames, 1):
            if len(frame) != len(names):
                raise SagittalError(f"frame {number} has {len(frame)} values, not {len(names)}")
        values = np.array([[cell.replace(",", ".") for cell in frame] for frame in frames], float)
        return RawTrack(names, values, rate=SAMPLE_RATE, unit="cm", forward="-x", up="z", sensors=PB2007_SENSORS)


class By2014(Format):
    """BY2014's text: x, y and z in mm for nine sensors. Other files have 27 columns too, so it must be named."""

    name = "by2014"
    suffixes = ()

    def read_track(self, path: Path) -> RawTrack:
        names, values = [f"{sensor}_{axis}" for sensor in BY2014_SENSORS for axis in "xyz"], read_numbers(path)
        if values.shape[1] != len(names):
            raise SagittalError(f"expected {len(names)} columns (x, y and z per sensor), got {values.shape[1]}")
        sensors = {name: PB2007_SENSORS[name] for name in ("li", "tt", "tb", "td", "ll", "ul")} | {"v": "velum"}
        return RawTrack(names, values, rate=SAMPLE_RATE, unit="mm", forward="x", up="y", sensors=sensors)
