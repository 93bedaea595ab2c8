"""`callgate chat`: talk to a model that can use an app's tools."""

import asyncio
import json
import sys
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from io import TextIOWrapper
from queue import Empty, SimpleQueue
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from callgate.agent import Agent, CallFinished, CallStarted, Event, Restarted, Run, Stop, TextDelta
from callgate.cli.models import KEY, BaseUrl, ModelSpec, load_model
from callgate.cli.options import (
    App,
    AsJson,
    CallerId,
    RequestsFile,
    Roles,
    Tenant,
    command,
    load_gate,
)
from callgate.cli.standing import described
from callgate.core.calls.builtins import WITHDRAW
from callgate.core.calls.standing import Offer
from callgate.core.runtime.blocking import run_sync
from callgate.core.runtime.threads import HEARS_CTRL_C_SECONDS
from callgate.core.session import Session
from callgate.core.tickets import briefing
from callgate.core.tickets.ticket import Ticket
from callgate.core.values.budget import HOUR
from callgate.core.values.caller import Caller
from callgate.core.values.confirmed import Answer, Confirmed
from callgate.core.values.errors import DefinitionError, Refusal
from callgate.core.values.keys import fresh
from callgate.core.values.text import visible
from callgate.edit_fields import Field, fields
from callgate.providers import ModelError

app = command()
_Question = tuple[Ticket, Future[Answer]]
_SHOWN_CHARS = 300
_HELP = (
    "/resume hears of decided tickets, /cancel TICKET withdraws one, /tools lists the tools, "
    "/standing lists what you allowed for a while, /revoke ID ends one, "
    "/new starts over, /quit ends."
)
_DIFF_STYLES = {"  | +": "green", "  | -": "red"}
_STOPS = {
    Stop.REFUSED: "The model refused.",
    Stop.TRUNCATED: "The answer was cut off. /resume goes on.",
    Stop.STEPS: "Stopped at the limit of steps. /resume goes on.",
    Stop.REPEATED: "Stopped: the model kept making a call that fails.",
    Stop.IDLE: "There is no news.",
    Stop.SUPERSEDED: "Another run took over this conversation.",
}


class _Screen:
    """Shows a run. The model's text is indented, so that it cannot pass for one of our lines."""

    def __init__(self, to_stderr: bool) -> None:
        self._console = Console(soft_wrap=True, highlight=False, stderr=to_stderr)
        self._in_text = False

    def line(self, text: str, style: str = "dim") -> None:
        self.end_text()
        self._console.print(Text(visible(text), style))

    def end_text(self) -> None:
        if self._in_text:
            self._in_text = False
            self._console.print()

    def show(self, event: Event) -> None:
        match event:
            case TextDelta(text):
                text = visible(text, keep="\n\t\u200c\u200d").replace("\n", "\n  ")
                self._console.print(Text(text if self._in_text else f"  {text}"), end="")
                self._in_text = True
            case CallStarted(call):
                self.line(f"→ {call.name} {_clipped(call.arguments)}", "cyan")
            case CallFinished(call, result):
                style = "red" if result.is_error else "green" if result.ok else "yellow"
                self.line(f"← {call.name} {result.status}: {_clipped(result.text)}", style)
            case Restarted(reason):
                self.line(reason)


class _Chat:
    """Runs happen on the background loop. The keyboard is read only here, on the main thread."""

    def __init__(self, agent: Agent, session: Session, as_json: bool) -> None:
        self._agent, self._session, self._as_json = agent, session, as_json
        self.screen = _Screen(to_stderr=as_json)
        self._inbox: SimpleQueue[_Question | None] = SimpleQueue()
        self._task: asyncio.Task[Run] | None = None
        self.failed = False
        if sys.stdin.isatty():  # A piped line must never be taken for consent.
            agent.on_confirm = self._confirm

    def talk(self) -> None:
        while (line := self._read("> ")) not in (None, "/quit", "/exit"):
            session = self._session
            if line == "/new":
                self._session = type(session)(session.gate, session.caller, fresh("chat-"), None)
                self.screen.line(f"Conversation {self._session.conversation}.")
            elif line == "/tools":
                for tool in session.tools():
                    self.screen.line(f"{tool.name} ({tool.kind}): {_clipped(tool.description)}")
            elif line and line.startswith("/cancel "):
                self._cancel(line.removeprefix("/cancel ").strip())
            elif line == "/standing":
                self._show_standing()
            elif line and line.startswith("/revoke "):
                self._revoke(line.removeprefix("/revoke ").strip())
            elif line == "/resume":
                self._turn(self._agent.resume(session, on_event=self.screen.show))
            elif line and line[0] == "/" and line[1:].isalpha():
                self.screen.line(_HELP)
            elif line:
                self._turn(self._agent.run(session, line, on_event=self.screen.show))

    def _read(self, prompt: str) -> str | None:
        try:
            return input(prompt if sys.stdin.isatty() else "").strip()
        except UnicodeDecodeError as error:
            raise DefinitionError(f"The input is not UTF-8 text: {error.reason}.") from error
        except (EOFError, KeyboardInterrupt):
            if sys.stdin.isatty():
                self.screen.line("")
            return None

    def _turn(self, work: Coroutine[Any, Any, Run]) -> None:
        self._task, self._inbox = None, SimpleQueue()
        try:
            run_sync(self._start(work))
            while asked := self._next_question():
                asked[1].set_result(self._ask(asked[0]))
        except KeyboardInterrupt:
            run_sync(self._interrupt(work))
        self.screen.end_text()
        try:
            assert self._task is not None
            self._report(self._task.result())
        except asyncio.CancelledError:
            self.screen.line("Interrupted. A write that had started goes on.")
        except (ModelError, Refusal) as error:
            self.failed = True
            self.screen.line(str(error), "red")
            if getattr(error, "status", None) in (401, 403):
                self.screen.line(f"A server named by --base-url gets only the key in {KEY}.")

    def _next_question(self) -> _Question | None:
        while True:
            with suppress(Empty):
                return self._inbox.get(timeout=HEARS_CTRL_C_SECONDS)

    async def _start(self, work: Coroutine[Any, Any, Run]) -> "asyncio.Task[Run]":
        if self._task is None:
            inbox = self._inbox
            self._task = asyncio.create_task(work)
            self._task.add_done_callback(lambda _: inbox.put(None))
        return self._task

    async def _interrupt(self, work: Coroutine[Any, Any, Run]) -> None:
        """Ends the run, whether Ctrl-C came before its start, during it or after its end."""
        task = await self._start(work)
        task.cancel()
        await asyncio.wait([task])

    async def _confirm(self, ticket: Ticket) -> Answer:
        answer: Future[Answer] = Future()
        self._inbox.put((ticket, answer))
        return await asyncio.wrap_future(answer)

    def _ask(self, ticket: Ticket) -> Answer:
        self.screen.line(f"{ticket.tool} needs your confirmation.", "bold yellow")
        for line in "\n".join(briefing.paragraphs(ticket)).split("\n"):
            self.screen.line(f"  {line.expandtabs()}", _DIFF_STYLES.get(line[:5], "bold"))
        with suppress(ImportError):  # What was typed before the question does not answer it.
            termios = import_module("termios")
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        editable = fields(ticket, self._session.gate.tools.get(ticket.tool))
        editable = [each for each in editable if not each.is_secret]  # The terminal would echo it.
        offer = self._session.gate.offer(ticket)
        more = ("/edit" if editable else "") + ("/hour" if offer else "")
        prompt = f"Run it? [yes/no/later{more}] "
        answers = {"y": True, "yes": True, "n": False, "no": False, "l": None, "later": None}
        while (said := self._read(prompt)) is not None:
            if said.lower() in answers:
                return answers[said.lower()]
            if editable and said.lower() in ("e", "edit") and self._edit(ticket, editable):
                return None  # It is decided, and the model is told what became of it.
            if offer and said.lower() in ("h", "hour"):
                chosen = self._choose_standing(offer)
                if chosen:
                    return chosen
        return None

    def _choose_standing(self, offer: Offer) -> Confirmed | None:
        folders = {str(number): x for number, x in enumerate((None, *offer.folders), 1)}
        for number, folder in folders.items():
            self.screen.line(f"  {number}. {offer.text(HOUR, folder)}", "bold")
        said = self._read("Run it, and allow which? (Enter goes back) ")
        return Confirmed(HOUR, folders[said]) if said in folders else None

    def _show_standing(self) -> None:
        caller = self._session.caller
        own = self._session.gate.standing_sync(by=Caller(caller.id, tenant=caller.tenant))
        for line in described(own).split("\n"):
            self.screen.line(line)

    def _revoke(self, id: str) -> None:
        try:
            self._session.gate.revoke_standing_sync(id, by=self._session.caller)
        except Refusal as error:
            self.screen.line(str(error), "red")
        else:
            self.screen.line("Revoked.")

    def _edit(self, ticket: Ticket, editable: list[Field]) -> bool:
        """Says whether the call was approved with changes."""
        arguments = {}
        try:
            for field in editable:
                typed = self._read(f"New {visible(field.name)} (Enter keeps it): ")
                if typed is None:
                    return False
                if typed:
                    arguments[field.name] = field.value(typed)
            if arguments:
                session = self._session
                session.gate.approve_sync(ticket.id, by=session.caller, arguments=arguments)
        except Refusal as error:
            self.screen.line(str(error), "red")
            return False
        return bool(arguments)

    def _cancel(self, ticket: str) -> None:
        self.screen.line(self._session.call_sync(WITHDRAW, {"ticket": ticket}).text)

    def _report(self, run: Run) -> None:
        if run.stop in _STOPS:
            self.screen.line(_STOPS[run.stop])
        if run.pending:
            self.screen.line(
                f"Waiting: {', '.join(run.pending)}. Decide with `callgate tickets`, then /resume."
            )
        if self._as_json:
            calls = [
                {"tool": call.name, "arguments": call.arguments, "status": result.status}
                for call, result in zip(run.calls, run.results, strict=True)
            ]
            said = {"text": run.text, "stop": run.stop, "calls": calls, "pending": run.pending}
            more = {"usage": asdict(run.usage), "conversation": self._session.conversation}
            print(json.dumps(said | more), flush=True)


def _clipped(text: str) -> str:
    text = " ".join(text[: _SHOWN_CHARS * 4].split())
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}…"


@app.command()
def chat(
    target: App,
    model: ModelSpec = None,
    base_url: BaseUrl = None,
    caller: CallerId = "me",
    roles: Roles = None,
    tenant: Tenant = None,
    conversation: Annotated[str | None, typer.Option(help="The id of one to go on with.")] = None,
    instructions: Annotated[str, typer.Option(help="The system prompt.")] = "",
    requests: RequestsFile = None,
    select: Annotated[int | None, typer.Option(min=1, help="Offer only the best N tools.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply.")] = None,
    as_json: AsJson = False,
) -> None:
    """Talk to a model that can use an app's tools. Each line of input is one message."""
    settings = {"max_tokens": max_tokens} if max_tokens else {}
    agent = Agent(load_model(model, base_url, **settings), instructions=instructions, select=select)
    gate = load_gate(target, requests)
    session = gate.session(Caller(caller, roles or (), tenant), conversation or fresh("chat-"))
    talk = _Chat(agent, session, as_json)
    if sys.stdin.isatty():
        with suppress(ImportError):
            import_module("readline")  # It gives `input` editing and a history.
    elif isinstance(sys.stdin, TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    try:
        run_sync(gate.start())
        talk.screen.line(f"{gate.name}, as {caller}, in conversation {session.conversation}.")
        talk.screen.line(_HELP)
        talk.talk()
    finally:
        gate.close()
    raise typer.Exit(int(talk.failed and not sys.stdin.isatty()))
