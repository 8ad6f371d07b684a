"""Ollama's replies. A whole one looks like the last line of a stream."""

from typing import Any

from payload_plugins.translate import Json
from payload_processor.streaming import Frame, Normaliser, Phase, StreamError, Usage, Violation, token_count


class LinesNormaliser(Normaliser):
    """Reads both /api/chat and /api/generate."""

    _call_count = 0

    def on_frame(self, frame: Frame) -> None:
        self._on_line(frame.json)

    def on_reply(self, body: Any) -> None:
        self._on_line(body)
        if not self.completed:
            raise StreamError.protocol("it is not marked as done")

    def _on_line(self, line: Json) -> None:
        if line.get("error"):
            raise StreamError.from_provider(line)
        reason = line.get("done_reason")
        if reason in ("load", "unload"):
            problem = "The model did not run, because its input was empty."
            raise StreamError(Violation.PROVIDER, Phase.NORMALISING, problem, status=400, code="empty_input")
        self.start(line.get("model"))
        if message := line.get("message"):
            self._on_message(message, line.get("logprobs"))
        else:
            self.reasoning(line.get("thinking"))
            self.text(line.get("response"))
        if line.get("done"):
            if "prompt_eval_count" in line or "eval_count" in line:  # a zero is left out
                read, written = (token_count(line.get(name, 0)) for name in ("prompt_eval_count", "eval_count"))
                self.usage = Usage(read, written, token_count(line.get("prompt_eval_cached_count")))
            self.finish("length" if reason == "length" else "stop", provider_reason=reason)
            self.complete()

    def _on_message(self, message: Json, logprobs: Any) -> None:
        self.reasoning(message.get("thinking"))
        self.text(message.get("content"), logprobs=_in_openai_form(logprobs) if logprobs else None)
        for call in message.get("tool_calls") or ():
            # Calls arrive whole. Older servers give them neither an id nor an index.
            self._call_count += 1
            function = call["function"]
            self.tool_call(function.get("arguments"), self._call_count, id=call.get("id"), name=function["name"])
            self.end_part(self._call_count)


def _in_openai_form(logprobs: list[Json]) -> Json:
    return {"content": [{"top_logprobs": [], **token} for token in logprobs]}
