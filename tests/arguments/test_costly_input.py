import difflib
import tracemalloc

from pydantic import SecretStr

from callgate import Denied


async def test_a_tiny_number_is_not_written_out_to_identify_a_write(desk):
    @desk.gate.write
    def scale(factor: float) -> None: ...

    await desk.session.call("scale", {"factor": 1})
    tracemalloc.start()
    try:
        first, same, other = [
            await desk.session.call("scale", f'{{"factor": {number}}}')
            for number in ("1e-99999999", "10.0e-100000000", "2e-99999999")
        ]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert first.ticket == same.ticket != other.ticket
    assert peak < 20_000_000


async def test_a_hint_compares_only_a_few_of_many_choices(desk, monkeypatch):
    compared = []
    compare = difflib.SequenceMatcher.set_seq1
    monkeypatch.setattr(
        difflib.SequenceMatcher, "set_seq1", lambda self, a: compared.append(compare(self, a))
    )
    zones = [f"Zone/Number_{number}" for number in range(10_000)]
    desk.add_schema({"properties": {"zone": {"enum": [*zones, "Europe/Helsinki"]}}})
    assert 'Did you mean "Europe/Helsinki"?' in await desk.refuses({"zone": "europe/helsinky"})
    assert 0 < len(compared) < 20


async def test_a_message_too_costly_to_search_for_secrets_is_withheld(desk):
    def redeem(codes: list[SecretStr]):
        raise Denied("Unknown: " + ", ".join(code.get_secret_value() for code in codes))

    desk.add(redeem)
    result = await desk.call({"codes": [f"code-{number}" for number in range(20_000)]})
    assert (result.status, result.text) == ("denied", "**********")
