"""Tract variables, derived from positions."""

from sagittal import Columns, EachFrame, Post, Request, Stream, tract_variables


class Tract(Post):
    """Adds lip aperture and protrusion, jaw and velum opening, and the degree and place of tongue constrictions."""

    name = "tract"

    def open(self, request: Request) -> Stream[Columns]:
        return EachFrame(self._compute_variables)

    def _compute_variables(self, frames: Columns) -> Columns:
        return {"values": frames["values"]} | tract_variables(self.anatomy, frames["values"])
