from callgate import Caller, Gate


async def test_a_write_runs_once(store):
    gate = Gate("g", store)
    ran = []

    @gate.write(lock="n")
    def pay(n: int) -> int:
        ran.append(n)
        return n

    async with gate:
        s = gate.session(Caller("a"))
        r = await s.call("pay", {"n": 1}, id="1")
        assert r.status == "pending", r
        assert (await gate.approve(r.ticket, by=Caller("a"))).ok
        assert (await s.call("pay", {"n": 1}, id="1")).repeated
        assert len(await gate.audit()) == 5
        assert len(await gate.tickets(by=Caller("a"))) == 1
