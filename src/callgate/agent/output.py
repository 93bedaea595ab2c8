"""An answer of a given type."""

import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from callgate.core.errors import DefinitionError, Invalid
from callgate.providers.dialects import OutputFormat, output_format
from callgate.providers.model import Model
from callgate.providers.reply import Json
from callgate.providers.wire.values import encode

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL).search
_ERRORS_TOLD = 8


class Output:
    def __init__(self, kind: Any, models: list[Model]) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = self._adapter.json_schema()
        except PydanticUserError as error:
            raise DefinitionError(f"output must be a type that JSON can hold: {error}") from error
        self.formats: dict[Model, OutputFormat] = {
            model: output_format(schema, model.api, model=model.name) for model in models
        }

    def fields(self, model: Model) -> Json:
        return self.formats[model].fields if model.native_output else {}

    def instructions(self, model: Model) -> str:
        """For a model whose API cannot be asked for the type beside tools."""
        if self.fields(model):
            return ""
        schema = encode(self.formats[model].schema).decode()
        return f"When you have the answer, reply with only a JSON object of this schema: {schema}"

    def parse(self, model: Model, text: str) -> Any:
        """Raises Invalid, with a message for the model."""
        if not text.lstrip().startswith("{") and (fenced := _FENCED(text)):
            text = fenced[1]
        try:
            return self._adapter.validate_json(self.formats[model].restore(text))
        except ValidationError as error:
            faults = [
                f"{'.'.join(map(str, each['loc'])) or 'the answer':.200}: {each['msg']:.300}"
                for each in error.errors(include_input=False)[:_ERRORS_TOLD]
            ]
            raise Invalid(
                f"Your answer does not fit its schema. {'; '.join(faults)}. "
                "Answer again, with only the JSON."
            ) from error
