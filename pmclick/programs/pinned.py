"""A program's function, held to what it computed when it was fitted."""

from typing import Any

import jax

from pmclick.programs.data import Coding, Data
from pmclick.programs.running import Function, mean_under_any_draw


class Pinned:
    """Compiled code is kept by this object, since the function may read globals that change."""

    def __init__(self, function: Function, coding: Coding) -> None:
        self.function, self._example = function, coding.example(3)
        self._code = self._lowered()

    def __call__(self, data: Data) -> Any:
        return self.function(data)

    def require_unchanged(self) -> None:
        if self._lowered() != self._code:
            raise ValueError(
                "The program computes something else than when it was fitted, so its draws would "
                "give wrong answers. Put back the variables that it reads. To fit several "
                "variants, bind their settings with functools.partial."
            )

    def _lowered(self) -> str:
        with jax.enable_x64(True):
            mean = jax.jit(lambda data: mean_under_any_draw(self.function, data))
            return mean.lower(self._example).as_text()
