from payload_processor import CycleState, Outcome, Parameters, PluginContext


class Audit:
    """Sends each prompt and its answer to an audit service, once the client has the answer."""

    wants_reply = True

    class Settings(Parameters):
        url: str

    def __init__(self, settings: Settings, context: PluginContext) -> None:
        self.url, self.http = settings.url, context.http

    async def on_finish(self, state: CycleState, outcome: Outcome) -> None:
        if outcome.reply:
            record = {"prompt": state.request.last_user_text(), "answer": outcome.reply.text, "end": outcome.kind}
            (await self.http.post(self.url, json={"client": state.client, **record})).raise_for_status()
