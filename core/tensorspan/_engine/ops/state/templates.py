"""`make_template`, which shares a function's variables among its calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensorspan._engine.ops.state.variable import Variable
from tensorspan._engine.ops.state.variable_collections import trainable_variables
from tensorspan._engine.ops.state.variable_scopes import VariableScope, variable_scope
from tensorspan.errors import require

__all__ = ["make_template"]


class Template:
    """A function whose first call makes its variables, and whose later calls reuse them."""

    def __init__(self, name: str, func: Callable[..., Any], open_scope: Callable[[], Any]) -> None:
        self.name, self.func = name, func
        self.variable_scope: VariableScope | None = None
        self._open_scope = open_scope
        self._has_variables = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        before = len(trainable_variables())
        scope = self.variable_scope
        opening = variable_scope(scope, reuse=self._has_variables) if scope else self._open_scope()
        with opening as opened:
            self.variable_scope = scope or opened
            result = self.func(*args, **kwargs)
        require(
            not self._has_variables or len(trainable_variables()) == before,
            f"a later call of the template '{self.name}' made a variable; use get_variable in it",
        )
        self._has_variables = True
        return result

    @property
    def trainable_variables(self) -> list[Variable]:
        """The trainable variables in the template's scope."""
        return self.variable_scope.trainable_variables() if self.variable_scope else []

    @property
    def global_variables(self) -> list[Variable]:
        """The global variables in the template's scope."""
        return self.variable_scope.global_variables() if self.variable_scope else []


def make_template(
    name_: str,
    func_: Callable[..., Any],
    create_scope_now_: bool = False,
    unique_name_: str | None = None,
    custom_getter_: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> Template:
    """Wrap `func_` so that all its calls share the variables that it makes with `get_variable`.

    They live in the scope `name_`, numbered if it is taken, or else exactly in `unique_name_`.
    The scope opens at the first call, or now with `create_scope_now_`. Every call gets `kwargs`.
    """
    scope = functools.partial(variable_scope, unique_name_, name_, custom_getter=custom_getter_)
    template = Template(name_, functools.partial(func_, **kwargs), scope)
    if create_scope_now_:
        with scope(auxiliary_name_scope=False) as template.variable_scope:
            pass
    return template
