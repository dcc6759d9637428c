import sagittal


class Touchy(sagittal.Post):
    name = "touchy"

    def open(self, request):
        def check(frames):
            if frames["level"].max() > 0:
                raise ValueError("too loud")
            return frames["values"]

        return sagittal.EachFrame(check)


class Gappy(sagittal.Post):
    """Adds a column that has gaps in a long block and none in a short one, so the two are sent in different ways."""

    name = "gappy"

    def open(self, request):
        def add(frames):
            values = frames["values"]
            return {"values": values, "gappy": values * (float("nan") if len(values) > 5 else 1)}

        return sagittal.EachFrame(add)


@sagittal.hookimpl
def sagittal_posts():
    return [Touchy, Gappy]
