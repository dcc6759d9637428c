"""Speech detection by level, for a model in which no stage detects speech."""

from collections.abc import Sequence

from ..anatomy.sensors import Anatomy
from ..core.options import Options
from ..graphs.graph import Graph, GraphColumns
from ..graphs.protobuf import ELEMENT_TYPES
from ..plugin.graph_stage import GraphStage
from ..plugin.post import Post
from ..plugin.stage import Request, Stage
from .stages import FIRST_POST

FLOOR_FRAMES = 200
HANGOVER_FRAMES = 20
SPEECH_OVER_FLOOR_DB = 9
MIN_SPEECH_DB = -65


class SpeechDetector(GraphStage, Post):
    """Flags frames well above the minimum level of the last two seconds, with a hangover of 200 ms."""

    name = "level"

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        if "speech" in graph:
            return {"speech": graph["speech"]}
        level = graph["level"]
        earlier = graph.add_slice(graph.add_window(level, FLOOR_FRAMES + 1, MIN_SPEECH_DB), 0, FLOOR_FRAMES)
        floor = graph.add_node("ReduceMin", earlier, axes=[2], width=1)
        threshold = graph.add_node("Max", floor + SPEECH_OVER_FLOOR_DB, MIN_SPEECH_DB)
        is_loud = graph.add_node("Cast", graph.add_node("Greater", level, threshold), to=ELEMENT_TYPES["float32"])
        # The remaining hangover is `HANGOVER_FRAMES` at a loud frame, and the first unit at any other.
        units = graph.add_recurrence(
            lambda units, loud: (units[0] + HANGOVER_FRAMES * (units[1] - loud) - 1, loud), [0, 0], is_loud
        )
        return {"speech": graph.add_node("Min", units @ [[1], [1]], 1)}


_DETECTOR = SpeechDetector(Options(), {}, Anatomy.bare(["level"]))


def add_speech_detector(stages: Sequence[tuple[Stage, Request]]) -> list[tuple[Stage, Request]]:
    """Insert the detector before the post stages, unless one of `stages` detects speech."""
    detector = [] if any(stage.detects_speech for stage, _ in stages) else [(_DETECTOR, Request())]
    return [*stages[:FIRST_POST], *detector, *stages[FIRST_POST:]]
