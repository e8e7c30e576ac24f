"""Real agents of Google ADK and Strands, on scripted models, behind one interface.

A script has one item for each reply: a call `(name, args)`, a list of calls, or the final text.
`told` has the text of each result that the model was given, by the call's place in the script.
"""

import asyncio
import json

import strands
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types
from strands.models import Model
from strands.session import FileSessionManager

from handrail.integrations import guard_adk, guard_strands, sync_approvals


class Script:
    def __init__(self, replies=()):
        self.replies, self.ids, self.told = list(replies), [], {}

    def next_calls(self):
        """Return the `(id, name, args)` of the next reply's calls."""
        reply = self.replies.pop(0) if self.replies else "Done."
        calls = [] if isinstance(reply, str) else reply if isinstance(reply, list) else [reply]
        ids = [f"call_{len(self.ids) + at}" for at in range(len(calls))]
        self.ids += ids
        return [(id, *call) for id, call in zip(ids, calls, strict=True)]


def adk_model(script, finish_reason=None):
    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            for part in (part for content in llm_request.contents for part in content.parts):
                if answer := part.function_response:
                    script.told[answer.id] = json.dumps(answer.response, default=str)
            parts = [
                types.Part(function_call=types.FunctionCall(id=id, name=name, args=args))
                for id, name, args in script.next_calls()
            ]
            content = types.Content(role="model", parts=parts or [types.Part(text="Done.")])
            yield LlmResponse(content=content, finish_reason=finish_reason if parts else None)

    return Scripted(model="scripted")


class StrandsModel(Model):
    def __init__(self, script):
        self.script = script

    def get_config(self):
        return {}

    update_config = structured_output = None

    async def stream(self, messages, *_, **__):
        for block in (block for message in messages for block in message["content"]):
            if result := block.get("toolResult"):
                self.script.told[result["toolUseId"]] = result["content"][0].get("text")
        calls = self.script.next_calls()
        yield {"messageStart": {"role": "assistant"}}
        for id, name, args in calls:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": id, "name": name}}}}
            text = args if isinstance(args, str) else json.dumps(args)
            for piece in (text[:3], text[3:]):
                yield {"contentBlockDelta": {"delta": {"toolUse": {"input": piece}}}}
            yield {"contentBlockStop": {}}
        if not calls:
            yield {"contentBlockDelta": {"delta": {"text": "Done."}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}


class Host:
    """One agent and its stored sessions. `restart` stands for a new process."""

    def __init__(self, folder, tools, session="s1", extra=None, **settings):
        self.folder, self.tools, self.session, self.settings = folder, tools, session, settings
        self.script, self.extra = Script(), extra or {}
        self.restart()

    @property
    def told(self):
        return [self.script.told.get(id) for id in self.script.ids]

    def say(self, *replies, text="Go."):
        """Start a run, and return whether it has paused."""
        self.script.replies = list(replies)
        return self.send(self.prompt(text))

    def resume(self):
        return self.send(asyncio.run(sync_approvals(self.paused, self.settings["journal"])))


class Adk(Host):
    sessions = None

    def restart(self):
        self.guard = guard_adk(**self.settings)
        self.sessions = self.sessions or InMemorySessionService()
        agent = LlmAgent(name="clerk", model=adk_model(self.script), tools=self.tools, **self.extra)
        self.serve(agent)

    def serve(self, agent, **options):
        app = App(name="desk", root_agent=agent, plugins=[self.guard], **options)
        self.runner = Runner(app=app, session_service=self.sessions, auto_create_session=True)

    def prompt(self, text):
        return types.Content(role="user", parts=[types.Part(text=text)])

    def send(self, message):
        async def run():
            events = self.runner.run_async(
                user_id="ana", session_id=self.session or "s1", new_message=message
            )
            return [event async for event in events]

        self.paused = asyncio.run(run())
        return bool(self.questions())

    def questions(self):
        calls = (call for event in self.paused for call in event.get_function_calls())
        return [call for call in calls if call.name.startswith("adk_request_")]

    def answer(self, is_approved):
        answers = [
            types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": is_approved})
            for call in self.questions()
        ]
        parts = [types.Part(function_response=answer) for answer in answers]
        return self.send(types.Content(role="user", parts=parts))


class Strands(Host):
    def restart(self):
        self.guard = guard_strands(**self.settings)
        tools = [tool if hasattr(tool, "tool_spec") else strands.tool(tool) for tool in self.tools]
        self.agent = strands.Agent(
            StrandsModel(self.script),
            tools=tools,
            plugins=[self.guard],
            session_manager=self.session and FileSessionManager(self.session, str(self.folder)),
            callback_handler=None,
            **self.extra,
        )

    def prompt(self, text):
        return text

    def send(self, message):
        self.paused = self.agent(message)
        return self.paused.stop_reason == "interrupt"

    def answer(self, is_approved):
        answers = [{"interruptId": i.id, "response": is_approved} for i in self.paused.interrupts]
        return self.send([{"interruptResponse": answer} for answer in answers])
