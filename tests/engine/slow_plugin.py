import os
import time
from pathlib import Path

import sagittal


class Slow(sagittal.Post):
    """Takes as long as the audio lasts. On very loud audio it waits until the file that GO_ON names exists."""

    name = "slow"

    def open(self, request):
        def wait(frames):
            time.sleep(0.01 * len(frames["level"]))
            while frames["level"].max() > 0 and not Path(os.environ["GO_ON"]).exists():
                Path(os.environ["GO_ON"]).with_name("stuck").touch()
                time.sleep(0.02)
            return frames["values"]

        return sagittal.EachFrame(wait)


@sagittal.hookimpl
def sagittal_posts():
    return [Slow]
