"""One JSON Schema, spelled as each provider's API wants it.

    normal.py     any draft becomes one plain form, with references and `allOf` resolved
    rules.py      what each API accepts
    lowering.py   the plain form is cut down to those rules; what is cut goes in the description
    undoing.py    a model's arguments are turned back into the tool's own
    tools.py      a list of tools becomes a request's `tools`, within the API's quotas
    output.py     a schema becomes a request's output format

A wire schema may allow more than the tool's own, since the gate checks the original.
"""

from callgate.providers.dialects.lowering import Dropped
from callgate.providers.dialects.names import wire_name
from callgate.providers.dialects.output import OutputFormat, output_format
from callgate.providers.dialects.rules import APIS
from callgate.providers.dialects.tools import Offer, offer

__all__ = ["APIS", "Dropped", "Offer", "OutputFormat", "offer", "output_format", "wire_name"]
