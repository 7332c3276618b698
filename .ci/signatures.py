"""For the API page: spells out `**settings`, as `takes_settings` does for `help`."""

import griffe


class Settings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:  # griffe would read the hyphen as a minus.
            obj.docstring.value = obj.docstring.value.replace("array-like", "array_like")

    def on_function(self, *, func: griffe.Function, **_: object) -> None:
        if any(decorator.callable_path.endswith(".takes_settings") for decorator in func.decorators):
            shared = func.modules_collection["certify._core.settings.as_execution"].parameters
            keywords = [
                griffe.Parameter(one.name, kind=griffe.ParameterKind.keyword_only, default=one.default)
                for one in list(shared)[:-1]
            ]
            func.parameters = griffe.Parameters(*list(func.parameters)[:-1], *keywords)
