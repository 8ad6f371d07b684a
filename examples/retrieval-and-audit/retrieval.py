from payload_processor import CycleState, InferenceRequest, Parameters, PluginContext


class Retrieval:
    """Looks the user's question up in a search service, and gives the model what it finds."""

    class Settings(Parameters):
        url: str

    def __init__(self, settings: Settings, context: PluginContext) -> None:
        self.url, self.http = settings.url, context.http

    async def process_request(self, state: CycleState, request: InferenceRequest) -> None:
        if question := request.last_user_text():
            found = await self.http.post(self.url, json={"query": question})
            if request.add_context("\n".join(found.raise_for_status().json()["passages"])):
                request.add_instructions("Answer from the passages that come before the question.")
